"""Who sees what, and which replica says it. tests/interop has the pages in a browser."""

import html
import re

import aiohttp
import pytest

from sandbox.fleet import Fleet, session_from
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.replicas import running_replicas
from sandbox.server import Pulsegate, install_chart
from tests.support import BRISK, LASTING, PENDING, becomes, standing


async def look(server, query="", headers=None, source=None):
    async with session_from(source, headers) as session, session.get(server.url + query) as page:
        return page.status, html.unescape(await page.text())


def as_password(token):
    return {"Authorization": aiohttp.encode_basic_auth("anyone", token)}


async def test_each_caller_sees_only_what_it_may(ns, supervise):
    shared, foreign, unserved = [await Namespace.create(ns.cluster) for _ in range(3)]
    served = [ns, shared, foreign]
    await install_chart(ns, namespaces=[n.name for n in served], share=[[ns.name, shared.name]])
    await ns.add_pod("caller", "127.0.8.1")
    login = await ns.add_login("login", "orders", "a password")
    await ns.kubectl("create", "serviceaccount", "viewer")
    role = ["create", "clusterrole", ns.name, "--verb=list"]
    await ns.kubectl(*role, "--resource=serviceinstances")
    binding = ["create", "clusterrolebinding", ns.name, f"--clusterrole={ns.name}"]
    await ns.kubectl(*binding, f"--serviceaccount={ns.name}:viewer")
    server = supervise(await Pulsegate.from_release(ns))
    await server.ready()
    for each in served:
        bearer = {"Authorization": f"Bearer {await each.token()}"}
        async with Fleet(server.url, each.name, bearer) as fleet:
            await fleet.register(f"of-{each.name}", lease=LASTING)

    administrator = await ns.token("viewer", audience=None)
    callers = [
        (None, "127.0.8.1", [ns, shared]),
        (login, None, [ns, shared]),
        (as_password(await foreign.token()), None, [foreign]),
        (as_password(await ns.token("viewer")), None, served),
        (as_password(administrator + "\n"), None, served),
        ({"Authorization": f"Bearer {administrator}"}, None, served),
    ]
    for headers, source, visible in callers:
        for query in ("/", "/?q=", "/?q=of-", "/?health=healthy"):
            _, page = await look(server, query, headers, source)
            assert [each for each in served if f"of-{each.name}" in page] == visible
        for each in served:
            query = f"/?namespace={each.name}&instance=of-{each.name}"
            status, page = await look(server, query, headers, source)
            assert (status, "Lease" in page) == ((200, True) if each in visible else (403, False))

    for token in (await ns.token(audience=None), await unserved.token(), "wrong", "", "é"):
        status, page = await look(server, "/", as_password(token))
        assert (status, "create token" in page) == (401, True)
    # Seeing all is for the dashboard alone.
    async with Fleet(server.url, ns.name, {"Authorization": f"Bearer {administrator}"}) as fleet:
        assert (await fleet.register("a")).status == 401


async def test_a_follower_shows_the_leaders_view_or_says_that_it_cannot(ns):
    await install_chart(ns)
    login = await ns.add_login("vm-login", "orders", "a password")
    async with running_replicas(ns, 2) as replicas:
        leader, follower = (await replicas.leader()).process, (await replicas.follower()).process
        async with (
            Fleet(leader.url, ns.name, login, "127.0.8.2") as at_leader,
            Fleet(follower.url, ns.name, login, "127.0.8.3") as at_follower,
        ):
            await at_follower.register("a", lease=LASTING)
            for fleet, sender in (
                (at_leader, "127.0.8.2, with the login of the Secret vm-login<"),
                (at_follower, "127.0.8.3, with the login of the Secret vm-login, to the replica"),
            ):
                await fleet.beat("a")
                await shows(follower, f"/?namespace={ns.name}&instance=a", login, sender)
        await shows(follower, "/", login, "in step")
        leader.freeze()
        await shows(follower, "/", login, "The leader does not answer")
        await shows(follower, f"/?namespace={ns.name}&instance=a", login, "Callers get it")


async def test_without_the_api_server_it_claims_nothing_about_silence(ns):
    await install_chart(ns, anonymous=True)
    async with running_replicas(ns, 1) as replicas:
        (server,) = replicas.processes
        async with Fleet(server.url, ns.name) as fleet:
            await fleet.register("a", lease=LASTING)
        await shows(server, "/", None, ">100%<")
        with replicas.cut_from_api(*replicas.members):
            await shows(server, "/", None, "leases stand still")
            assert ">100%<" not in (await look(server))[1]


async def test_a_time_past_the_calendars_end_breaks_nothing(ns, supervise):
    await install_chart(ns, anonymous=True)
    await ns.declare("a")
    lease = {"intervalSeconds": 5, "timeoutSeconds": 15, "evictAfterSeconds": 30}
    status = {"lease": lease | {"lastRenewalTime": "9999-12-31T23:59:59-10:00"}}
    await ns.cluster.call("PATCH", f"{ns.instances}/a/status", {"status": status})
    server = supervise(await Pulsegate.from_release(ns))
    await becomes(standing(ns, "a"), PENDING)
    await shows(server, f"/?namespace={ns.name}&instance=a", None, "No heartbeat has arrived")


async def shows(server, query, headers, text):
    async def check():
        return text in (await look(server, query, headers))[1]

    await until(check)


@pytest.mark.parametrize("values", [{"anonymous": True}])
async def test_the_commands_that_it_shows_work(ns, operator, fleet):
    async def run(query, word):
        await shows(operator, query, None, word)
        commands = re.findall("<pre>(kubectl .*)</pre>", (await look(operator, query))[1])
        return await ns.cluster.run("sh", "-c", next(each for each in commands if word in each))

    await ns.add_pod("pod")
    await fleet.join("a", 0.5, lease=BRISK, podRef={"name": "pod"})
    await ns.all_healthy(1)
    page = f"/?namespace={ns.name}&instance=a"
    assert "Pod" in await run(page, "describe")
    await run(page, '"outOfService":true')
    await becomes(standing(ns, "a"), ("Healthy", "False", "Overridden"))
    await run(page, '"outOfService":false')
    await becomes(fleet.discover, {"a"})

    for name in "bcd":
        await fleet.register(name, lease=BRISK)
    await run("/", '"enabled":false')
    await becomes(fleet.discover, {"a"})
    await run(page, "delete")
    await shows(operator, page, None, "no such instance any longer")


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("?q=ZONE%3Da+orders&namespace=&health=&protocol=", 200, "1 instance<"),
        ("?q=203.0.113.1:80", 200, "1 instance<"),
        ("?service=ORDERS&health=HEALTHY&protocol=native&page=99", 200, "2 instances"),
        ("?health=Not+ready", 200, "Nothing matches"),
        ("?namespace=other", 200, "No instances yet"),
        ("?namespace=shop&instance=none", 404, "no such instance"),
        ("?instance=a", 400, "must be given with instance"),
        ("?q=" + "a+" * 9, 400, "at most 8 words"),
        ("?page=x", 400, "Page: "),
        ("?q=" + "x" * 300, 400, "at most 256"),
    ],
)
async def test_queries(api, standalone, query, status, words):
    await api.register("a", address="203.0.113.1", ports=[{"port": 80}], metadata={"zone": "a"})
    await api.register("b")
    answer, page = await look(standalone, f"/{query}")
    assert (answer, words in page) == (status, True)
