import base64
import json
import ssl

import aiohttp
import pytest

from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.nacos import Channel
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import Pulsegate, install_chart, make_certificate
from tests.support import LASTING, becomes, events, writes


@pytest.mark.parametrize("values", [{"limits": {"instances": 2, "watches": 1}}])
async def test_the_charts_limits_hold(fleet):
    assert [(await fleet.register(name)).status for name in "abca"] == [200, 200, 403, 200]
    async with fleet.watch() as first, fleet.watch() as second:
        assert (first.status, second.status) == (200, 429)
        assert (await fleet.beat("a")).status == 200

    async def can_watch():
        async with fleet.watch() as stream:
            return stream.status == 200

    await until(can_watch)


async def test_guessing_is_cut_short_and_hurts_nobody_who_was_in(ns, operator, fleet):
    used, unused = [await ns.add_login(name, name, "right") for name in ("used", "unused")]

    async def status(headers, source=None):
        async with Fleet(operator.url, ns.name, headers, source) as caller:
            return (await caller.call("GET", "/services/orders")).status

    def guess(number):
        return {"Authorization": "Basic " + base64.b64encode(b"unused:%d" % number).decode()}

    await becomes(lambda: status(unused, "127.0.0.2"), 200)
    assert await status(used) == await status(dict(fleet.session.headers)) == 200
    assert {await status(guess(0)) for _ in range(150)} == {401}
    assert [await status(guess(number)) for number in range(101)][-2:] == [401, 429]

    reviews = len(writes(ns, "tokenreviews"))
    assert await status(unused) == await status({"Authorization": "Bearer guess"}) == 429
    assert len(writes(ns, "tokenreviews")) == reviews
    assert await status(used) == await status(dict(fleet.session.headers)) == 200
    assert await status(unused, "127.0.0.3") == 200


async def test_a_look_up_across_namespaces_that_are_not_shared_is_reported(ns, supervise):
    pay = await Namespace.create(ns.cluster)
    await install_chart(ns, namespaces=[ns.name, pay.name], anonymous=True)
    leader = supervise(await Pulsegate.from_release(ns))
    await leader.ready()
    follower = supervise(await Pulsegate.from_release(ns))
    await follower.ready()
    async with Fleet(leader.url, pay.name) as fleet:
        for service in ("billing", "tax"):
            await fleet.register(service, service=service, lease=LASTING)
    await until(pay.registry_status)

    async with Fleet(follower.url, ns.name) as fleet, Eureka(follower.url + "/eureka") as eureka:
        for service in ("billing", "Billing", "nowhere"):
            assert await fleet.discover(service) == set()
        assert (await eureka.call("GET", "/apps/TAX")).status == 404

    async def count():
        return len(await events(pay, "NotShared")())

    await becomes(count, 2)
    assert follower.log.count(f"add {ns.name},{pay.name} to share") == 2
    assert await events(ns, "NotShared")() == []


async def certify(cluster, folder):
    """Swaps both files at once, as the kubelet does, and returns a context that trusts them."""
    new = await make_certificate(cluster, folder / f"version-{len(list(folder.iterdir()))}")
    (folder / "next").symlink_to(new)
    (folder / "next").replace(folder / "tls")
    return ssl.create_default_context(cafile=new / "tls.crt")


async def test_tls_serves_clients_and_replicas_and_follows_renewals(ns, supervise, tmp_path):
    await install_chart(ns, anonymous=True, tls={"secretName": "certificate"})
    pod = json.loads(await ns.kubectl("get", "deploy/pulsegate", "-ojson"))["spec"]["template"][
        "spec"
    ]
    (container,) = pod["containers"]
    assert f"--tls-dir={container['volumeMounts'][0]['mountPath']}" in container["args"]
    assert pod["volumes"][0]["secret"]["secretName"] == "certificate"
    assert container["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"

    first = await certify(ns.cluster, tmp_path)
    flag = f"--tls-dir={tmp_path / 'tls'}"
    replicas = [supervise(await Pulsegate.from_release(ns, flag)) for _ in range(2)]

    async def ready(trust):
        try:
            async with aiohttp.ClientSession() as session:
                urls = (f"https://127.0.0.1:{each.port}/readyz" for each in replicas)
                return all([(await session.get(url, ssl=trust)).ok for url in urls])
        except aiohttp.ClientError:
            return False

    await until(lambda: ready(first))
    with pytest.raises(aiohttp.ClientError):
        await aiohttp.request("GET", f"http://127.0.0.1:{replicas[0].port}/readyz").__aenter__()
    second = await certify(ns.cluster, tmp_path)
    await until(lambda: ready(second))
    assert not await ready(first)
    renewed = (tmp_path / "tls" / "tls.crt").read_bytes()
    async with Channel(replicas[0].nacos_port, tls=renewed) as channel:
        assert (await channel.call("HealthCheckRequest"))["success"]

    (tmp_path / "tls" / "tls.key").write_text((tmp_path / "version-0" / "tls.key").read_text())
    await until(lambda: all("keeping the old certificate" in each.log for each in replicas))
    assert await ready(second)


async def test_the_gate_is_injected_by_label_and_never_into_our_own_pods(ns):
    plain, unserved = [await Namespace.create(ns.cluster) for _ in range(2)]
    await install_chart(ns, namespaces=[ns.name, plain.name], gateInjection={"enabled": True})
    for namespace in (ns, unserved):
        await ns.kubectl("label", "ns", namespace.name, "pulsegate.dev/inject-gate=true")
    ours, other = (
        {"conditionType": "pulsegate.dev/heartbeat"},
        {"conditionType": "example.com/other"},
    )

    async def gates(namespace, labels=None, **spec):
        spec["containers"] = [{"name": "app", "image": "app"}]
        pod = {"metadata": {"name": "pod", "labels": labels}, "spec": spec}
        made = await ns.cluster.call("POST", f"{namespace.core}/pods?dryRun=All", pod)
        return made["spec"].get("readinessGates")

    yes, no = ({"pulsegate.dev/inject-gate": word} for word in ("true", "false"))
    await becomes(lambda: gates(ns), [ours])
    await becomes(lambda: gates(plain, yes), [ours])
    assert await gates(ns, yes) == [ours]
    assert await gates(ns, readinessGates=[other]) == [other, ours]
    assert await gates(ns, readinessGates=[ours]) == [ours]
    own = json.loads(await ns.kubectl("get", "deploy/pulsegate", "-ojson"))["spec"]["template"]
    for namespace, labels in [
        (plain, None),
        (unserved, yes),
        (ns, no),
        (ns, own["metadata"]["labels"]),
    ]:
        assert await gates(namespace, labels) is None


async def test_the_chart_keeps_meshes_away_and_can_fence_its_pods(ns):
    vms = {"ipBlock": {"cidr": "203.0.113.0/24"}}
    notes = await install_chart(ns, networkPolicy={"enabled": True, "from": [vms]})
    assert notes.partition("NOTES:\n")[2].startswith("EACH NAMESPACE SEES ONLY ITS OWN")
    names = (f"{kind}/pulsegate" for kind in ("deployment", "service", "networkpolicy"))
    deployment, service, policy = json.loads(await ns.kubectl("get", *names, "-ojson"))["items"]
    pod = deployment["spec"]["template"]["metadata"]
    assert pod["labels"]["sidecar.istio.io/inject"] == "false"
    assert pod["annotations"]["linkerd.io/inject"] == "disabled"
    assert [port["appProtocol"] for port in service["spec"]["ports"]] == ["tcp"] * 3
    replicas, served, more = policy["spec"]["ingress"][0]["from"]
    assert (replicas, more) == ({"podSelector": deployment["spec"]["selector"]}, vms)
    assert served["namespaceSelector"]["matchExpressions"][0]["values"] == [ns.name]
