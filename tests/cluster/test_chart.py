"""The chart, with real Helm. The other tests run under the account that it makes."""

import asyncio
import json
import re
import shutil

import pytest
import yaml

from pulsegate.kube.rights import to_serve, to_start
from pulsegate.settings import Settings
from sandbox.cluster import running_cluster
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import CHART, Pulsegate, install_chart
from tests.support import HEALTHY, LASTING, becomes, gate, standing

MONITORING_PARTS = ("serviceMonitor", "prometheusRule", "grafanaDashboard")
MONITORING = [f"--set=monitoring.{part}.enabled=true" for part in MONITORING_PARTS]


async def render(cluster, *flags):
    manifest = await cluster.run("helm", "template", "pulsegate", CHART, "-n", "home", *flags)
    return list(filter(None, yaml.safe_load_all(manifest)))


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ([], {}),
        (["--set=anonymous=true"], {"anonymous": True}),
        (["--set=peerSecret=ours"], {"peer_secret": "x" * 16}),
        (
            ["--set=namespaces={a,b}", "--set=credentialNamespaces={b,home}"],
            {"namespace": ["a", "b"], "credential_namespace": ["b"]},
        ),
    ],
)
async def test_it_grants_exactly_what_the_operator_needs(cluster, monkeypatch, flags, settings):
    monkeypatch.setattr(Settings, "own_namespace", "home")
    settings = Settings(nacos_port=8848, **settings)
    needed = set(map(str, to_start(settings)))
    for namespace in settings.namespace:
        needed |= {*map(str, to_serve(namespace)), f"patch serviceregistries in {namespace}"}
        needed.add("get namespaces cluster-wide")
    for namespace in settings.credential_namespace:
        needed |= {f"{verb} secrets in {namespace}" for verb in ("list", "watch")}
    granted = {
        f"{verb} {resource} " + (f"in {where}" if where else "cluster-wide")
        for role in await render(cluster, "--set=rbac.aggregate=false", *flags)
        for where in [role["metadata"].get("namespace")]
        for rule in role.get("rules", ())
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert granted == needed


async def test_it_lints_renders_the_same_twice_and_refuses_unknown_values(cluster):
    await cluster.run("helm", "lint", "--strict", CHART, *MONITORING)
    assert await render(cluster, *MONITORING) == await render(cluster, *MONITORING)
    assert "pulsegate:1234567" in str(await render(cluster, "--set=image.tag=1234567"))
    assert "--log-format=json" in str(await render(cluster, "--set=logFormat=json"))
    for mistake in (
        *("anonymus=true", "image.tagg=1", "namespaces={Shop}", "refreshRate=0", "logFormat=xml"),
        *("monitoring.enabled=true", "monitoring.serviceMonitor.intervalSeconds=61"),
    ):
        with pytest.raises(RuntimeError, match="schema"):
            await render(cluster, f"--set={mistake}")


async def test_monitoring_is_added_only_when_asked_for_and_takes_labels(cluster):
    labels = [f"--set=monitoring.{part}.labels.part={part}" for part in MONITORING_PARTS]
    plain = await render(cluster, *labels)
    added = {
        each["kind"]: each
        for each in await render(cluster, *labels, *MONITORING)
        if each not in plain
    }
    assert {each["metadata"]["labels"]["part"]: kind for kind, each in added.items()} == {
        "serviceMonitor": "ServiceMonitor",
        "prometheusRule": "PrometheusRule",
        "grafanaDashboard": "ConfigMap",
    }
    assert added["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    dashboard = (CHART / "monitoring" / "dashboard.json").read_text()
    assert json.loads(added["ConfigMap"]["data"]["pulsegate.json"]) == json.loads(dashboard)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"scheme": "http"}),
        (
            ["--set=tls.secretName=a"],
            {"scheme": "https", "tlsConfig": {"insecureSkipVerify": True}},
        ),
        (
            ["--set=tls.secretName=a,monitoring.serviceMonitor.tlsConfig.serverName=b"],
            {"scheme": "https", "tlsConfig": {"serverName": "b"}},
        ),
    ],
)
async def test_the_service_monitor_scrapes_one_port_of_our_service(cluster, flags, expected):
    kinds = {each["kind"]: each for each in await render(cluster, *MONITORING, *flags)}
    monitor, service = kinds["ServiceMonitor"]["spec"], kinds["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    port = service["spec"]["ports"][0]["name"]
    assert monitor["endpoints"] == [{"port": port, "interval": "30s", **expected}]


async def test_alerts_follow_the_names_of_their_release_and_the_runbooks_url(cluster):
    flags = ["--set=fullnameOverride=other,monitoring.prometheusRule.runbookUrl=/wiki/runbook"]
    kinds = {each["kind"]: each for each in await render(cluster, *MONITORING, *flags)}
    alert = kinds["PrometheusRule"]["spec"]["groups"][0]["rules"][0]
    assert alert["labels"]["job"] == kinds["Service"]["metadata"]["name"] == "other"
    assert '{job="other", namespace="home"}' in alert["expr"]
    assert alert["annotations"]["runbook_url"] == "/wiki/runbook#pulsegatedown"


async def test_its_pod_passes_the_restricted_security_standard(ns):
    await ns.kubectl("label", "ns", ns.name, "pod-security.kubernetes.io/enforce=restricted")
    tolerations = [{"key": "a", "operator": "Exists"}]
    await install_chart(ns, nodeSelector={"a": "b"}, tolerations=tolerations, podLabels={"c": "d"})
    deployment = json.loads(await ns.kubectl("get", "deployment/pulsegate", "-o", "json"))
    template = deployment["spec"]["template"]
    template["metadata"]["name"] = "pulsegate"
    pod = await ns.cluster.call("POST", f"{ns.core}/pods", template)
    assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert (pod["spec"]["nodeSelector"], pod["metadata"]["labels"]["c"]) == ({"a": "b"}, "d")


async def test_by_default_two_pods_are_spread_and_go_one_at_a_time(ns):
    await install_chart(ns)
    deployment = json.loads(await ns.kubectl("get", "deployment/pulsegate", "-o", "json"))["spec"]
    budget = json.loads(await ns.kubectl("get", "pdb/pulsegate", "-o", "json"))["spec"]
    spread = deployment["template"]["spec"]["topologySpreadConstraints"]
    assert deployment["replicas"] == 2
    assert deployment["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert (budget["maxUnavailable"], budget["selector"]) == (1, deployment["selector"])
    assert [each["labelSelector"] for each in spread] == [deployment["selector"]] * 2


async def test_the_notes_lead_to_a_first_heartbeat_and_release_a_stuck_pod(ns, operator):
    notes = await ns.cluster.run("helm", "get", "notes", "pulsegate", "-n", ns.name)
    port_forward, *first_beat, release = re.findall(r"^  (\S.*)", notes, re.MULTILINE)
    assert "port-forward service/pulsegate 8761:8761" in port_forward
    script = "\n".join(first_beat).replace(":8761/", f":{operator.port}/").replace(" --watch", "")
    assert '{"intervalSeconds":5}' in await ns.cluster.run("sh", "-ec", script)
    await becomes(standing(ns, "hello-1"), HEALTHY)

    await ns.add_pod("stuck")
    await becomes(gate(ns, "stuck"), ("False", "NoInstance"))
    operator.stop()
    await ns.cluster.run("sh", "-c", release.replace("NAMESPACE", ns.name).replace("POD", "stuck"))
    assert (await ns.gate("stuck"))["status"] == "True"


@pytest.fixture
def empty_cluster():
    with running_cluster() as cluster:
        yield cluster


async def test_crds_come_with_the_chart_upgrade_with_it_and_outlive_it(
    empty_cluster, supervise, tmp_path
):
    helm = ("helm", "upgrade", "--install", "pulsegate", "--set=anonymous=true")
    home = Namespace(empty_cluster, "default")
    await empty_cluster.run(*helm, CHART, "--set=crds.enabled=false")
    operator = supervise(await Pulsegate.from_release(home))

    async def names_the_crd():
        return "serviceinstances.pulsegate.dev is not installed" in await operator.readiness()

    await until(names_the_crd)

    # An older chart, whose CRD lets nonsense in.
    older = await asyncio.to_thread(shutil.copytree, CHART, tmp_path / "older")
    crd = older / "generated" / "serviceinstances.yaml"
    crd.write_text(crd.read_text().replace("isIP(self)", "'true'"))
    await empty_cluster.run(*helm, older)
    await operator.ready()
    await home.declare("bad", address="nonsense")
    await home.declare("good", lease=LASTING)
    await becomes(standing(home, "bad"), (None, "False", "InvalidSpec"))
    assert "address: must be an IP address" in await home.kubectl("describe", "si", "bad")
    operator.stop()
    operator.start()
    await operator.ready()
    async with Fleet(operator.url, "default") as fleet:
        await fleet.beat("good")
        await becomes(standing(home, "good"), HEALTHY)
        await home.edit("bad", address="203.0.113.1")
        await becomes(standing(home, "bad"), ("Pending", "False", "AwaitingHeartbeat"))

    await empty_cluster.run(*helm, CHART)
    assert "isIP(self)" in await home.kubectl("get", "crd", "-o", "yaml")
    operator.stop()
    await empty_cluster.run("helm", "uninstall", "pulsegate")
    assert set(await home.phases()) == {"bad", "good"}
    assert "pulsegate" not in await home.kubectl("get", "clusterroles,roles,deployments")
    await home.kubectl("delete", "pulsegate", "--all", "--timeout=30s")
    assert await home.phases() == {}
    await empty_cluster.run(*helm, CHART)
