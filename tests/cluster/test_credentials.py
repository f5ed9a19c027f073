import pytest

from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import Pulsegate, install_chart
from tests.support import LASTING, becomes, writes

ROUTES = [
    ("PUT", "/instances/a"),
    ("PUT", "/instances/a/heartbeat"),
    ("GET", "/instances/a"),
    ("GET", "/services/orders"),
    ("DELETE", "/instances/a"),
]
ALLOWED = [200, 200, 200, 200, 204]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def statuses(operator, ns, headers):
    async def read():
        async with Fleet(operator.url, ns.name, headers) as fleet:
            body = {"service": "orders"}
            return [(await fleet.call(*route, json=body)).status for route in ROUTES]

    return read


@pytest.fixture
async def other(cluster):
    return await Namespace.create(cluster)


async def test_a_token_is_good_for_its_own_namespace_and_audience(ns, other, operator):
    token = await ns.token()
    for headers, expected in [
        (bearer(token), ALLOWED),
        ({"Authorization": f"bearer  {token}"}, ALLOWED),
        (bearer(await other.token()), [403] * 5),
        (bearer(await ns.token(audience=None)), [401] * 5),
        (bearer(await ns.token(audience="vault")), [401] * 5),
        (bearer("wrong"), [401] * 5),
        (bearer("ü"), [401] * 5),
        ({"Authorization": "Basic %%%x"}, [401] * 5),
        ({"Authorization": "Basic Og=="}, [401] * 5),
        ({}, [401] * 5),
    ]:
        assert await statuses(operator, ns, headers)() == expected, headers
    assert await statuses(operator, other, bearer(await other.token()))() == [404] * 5
    assert token not in operator.log


async def test_beats_cost_no_review_and_a_revoked_token_stops_working(ns, fleet):
    await fleet.register("a", lease=LASTING)
    for _ in range(50):
        await fleet.beat("a")
    assert len(writes(ns, "tokenreviews")) <= 2

    async with fleet.watch() as stream:
        await ns.kubectl("delete", "serviceaccount", "default")

        async def refused():
            return (await fleet.beat("a")).status == 401

        await until(refused, timeout=120)
        assert b"snapshot" in await stream.content.read()


async def test_two_secrets_are_valid_at_once_for_rotation(ns, operator):
    old = await ns.add_login("old", "app", "first")
    new = await ns.add_login("new", "app", "zweites:ü\n")
    await becomes(statuses(operator, ns, old), ALLOWED)
    await becomes(statuses(operator, ns, new), ALLOWED)

    await ns.kubectl("label", "secret", "old", "pulsegate.dev/credential-")
    await becomes(statuses(operator, ns, old), [401] * 5)
    assert await statuses(operator, ns, new)() == ALLOWED
    await ns.kubectl("label", "secret", "old", "pulsegate.dev/credential=true")
    await becomes(statuses(operator, ns, old), ALLOWED)
    await ns.kubectl("delete", "secret", "new")
    await becomes(statuses(operator, ns, new), [401] * 5)


async def test_secrets_count_only_where_they_may_be_read(cluster, ns, other, supervise):
    unread = await Namespace.create(cluster)
    empty = await ns.add_login("empty", "app", "")
    login = await other.add_login("login", "app", "other")
    unread_login = await unread.add_login("login", "app", "unread")
    namespaces = [ns.name, other.name, unread.name]
    await install_chart(ns, namespaces=namespaces, credentialNamespaces=[other.name])
    operator = supervise(await Pulsegate.from_release(ns))
    await operator.ready()

    assert await statuses(operator, other, login)() == ALLOWED
    assert await statuses(operator, ns, login)() == [403] * 5
    assert await statuses(operator, unread, unread_login)() == [401] * 5
    assert await statuses(operator, ns, empty)() == [401] * 5
    assert f"ignoring the Secret {ns.name}/empty" in operator.log
