"""Nacos's own clients, with a login, against the operator.

Each program but Dubbo's registers a service, shows `orders` by address at /instances/orders, and
deregisters at /leave. It goes on running then, so that no closed connection does it instead.
"""

import signal
from functools import partial

import aiohttp
import pytest

from sandbox.java import SMALL_JVM, SpringApp, spring_client
from sandbox.process import Process, free_port, until
from tests.interop import builds
from tests.interop.clients import Client, add
from tests.support import becomes, stays

USER, PASSWORD = "shop", "s3cret"
# That of a connection, and by default that of an instance which beats.
LEASE_SECONDS = 15
WEST, EAST = "203.0.113.9", "203.0.113.10"


@pytest.fixture
def values():
    return {"nacos": {"enabled": True}}


def jvm(home):
    return [
        *SMALL_JVM,
        f"-Duser.home={home}",
        f"-Djava.io.tmpdir={home}",
        # Or it would look its address up. The second is the name in 1.x.
        "-Dcom.alibaba.nacos.client.local.ip=127.0.0.1",
        "-Dcom.alibaba.nacos.client.naming.local.ip=127.0.0.1",
    ]


def program(command, home, server, service):
    port = free_port()
    command = [*command, server, service, str(port), USER, PASSWORD]
    return Client(Process(command, home / "client.log", {"HOME": str(home)}), port)


def java(version, home, server, service):
    hosts = home / "hosts"
    hosts.write_text("127.0.0.1 localhost\n")
    jar = builds.nacos_java(version)
    command = ["java", f"-Djdk.net.hosts.file={hosts}", *jvm(home), "-jar", jar]
    return program(command, home, server, service)


def spring(home, server, service):
    properties = {
        "spring.application.name": service,
        "spring.cloud.loadbalancer.cache.enabled": "false",
        "spring.cloud.nacos.discovery.server-addr": server,
        "spring.cloud.nacos.discovery.username": USER,
        "spring.cloud.nacos.discovery.password": PASSWORD,
        "spring.cloud.nacos.discovery.ip": "127.0.0.1",
        "spring.cloud.nacos.discovery.metadata.team": "blue",
    }
    app = SpringApp(builds.nacos_spring(), home, properties, *jvm(home))
    return Client(app, app.port)


KINDS = {
    "java3": partial(java, "3.2.1"),
    "java2": partial(java, "2.5.1"),
    "java1": partial(java, "1.4.8"),
    "spring": spring,
    "python": lambda *given: program(builds.nacos_python(), *given),
    "node": lambda *given: program(["node", builds.nacos_node()], *given),
    "go": lambda *given: program([builds.nacos_go()], *given),
}


@pytest.fixture
async def server(ns, operator):
    """Its address, once it knows the login. Some clients give up if their first one fails."""
    login = await ns.add_login("shop", USER, PASSWORD)

    async def is_known():
        url = f"{operator.url}/v1/namespaces/{ns.name}/services/orders"
        async with aiohttp.request("GET", url, headers=login) as response:
            return response.ok

    await until(is_known)
    return f"127.0.0.1:{operator.nacos_port}"


@pytest.fixture
def start(server, tmp_path, keep):
    """Starts a client of some kind, as the one instance of a service of that name."""

    def start(kind):
        home = tmp_path / kind
        home.mkdir()
        client = KINDS[kind](home, server, kind)
        keep(client.process)
        return client

    return start


async def instances(fleet, service):
    return (await fleet.call("GET", f"/services/{service}")).body["instances"]


def listed(fleet, *services):
    """Reads which of these services callers can find."""

    async def read():
        return {service for service in services if await fleet.discover(service)}

    return read


def shown(ns):
    """Reads the service, address and phase in each row that kubectl prints."""

    async def read():
        table = await ns.kubectl("get", "serviceinstances")
        return sorted(tuple(row.split()[1:4]) for row in table.splitlines()[1:])

    return read


def healthy(*services):
    return sorted((service, "127.0.0.1", "Healthy") for service in services)


async def all_find(clients, *addresses):
    """Wait until each knows just these instances of `orders`, and return what each knows."""
    return {kind: await client.finds("orders", *addresses) for kind, client in clients.items()}


async def test_clients_register_stay_hear_of_changes_and_leave(start, ns, fleet):
    clients = {kind: start(kind) for kind in KINDS}
    await all_find(clients)
    await becomes(shown(ns), healthy(*KINDS))
    for kind, client in clients.items():
        (instance,) = await instances(fleet, kind)
        assert [port["port"] for port in instance["ports"]] == [client.port], kind
        assert instance["metadata"]["team"] == "blue", kind

    await stays(listed(fleet, *KINDS), set(KINDS), LEASE_SECONDS + 3)

    await add(fleet, "west", address=WEST, metadata={"greeting": "grüß 世界 🌍"})
    for kind, found in (await all_find(clients, WEST)).items():
        assert found[WEST]["port"] == 8080, kind
        assert found[WEST]["metadata"]["greeting"] == "grüß 世界 🌍", kind
    await add(fleet, "east", address=EAST)
    await all_find(clients, WEST, EAST)
    # One is left, since the clients for Python, Node and Go ignore an empty list.
    await fleet.deregister("west")
    await all_find(clients, EAST)
    await fleet.deregister("east")
    await all_find({kind: clients[kind] for kind in set(KINDS) - {"python", "node", "go"}})

    for kind, client in clients.items():
        assert await client.get("/leave") is True, kind
    # Sooner than any lease could run out.
    await becomes(listed(fleet, *KINDS), set(), timeout=5)
    await becomes(shown(ns), [])


async def test_a_eureka_app_and_a_nacos_app_call_each_other(start, ns, operator, tmp_path, keep):
    properties = {
        "spring.application.name": "billing",
        "spring.cloud.loadbalancer.cache.enabled": "false",
        "eureka.client.service-url.defaultZone": (
            f"http://{USER}:{PASSWORD}@127.0.0.1:{operator.port}/eureka/"
        ),
        "eureka.client.registry-fetch-interval-seconds": 1,
    }
    app = keep(SpringApp(spring_client("4.2.0"), tmp_path, properties, *jvm(tmp_path)))
    eureka, nacos = Client(app, app.port), start("spring")

    await until(lambda: eureka.get("/instances/spring"), timeout=120)
    await nacos.finds("billing", "127.0.0.1")
    assert await eureka.get("/call/spring", aiohttp.ClientResponse.text) == "spring"
    assert await nacos.get("/call/billing", aiohttp.ClientResponse.text) == "billing"
    await becomes(shown(ns), healthy("billing", "spring"))


async def test_a_dubbo_consumer_calls_its_provider(server, ns, tmp_path, keep):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost provider.test\n")
    settings = {
        "dubbo.registry.address": f"nacos://{server}?username={USER}&password={PASSWORD}",
        # Both would need Nacos's configuration store.
        "dubbo.registry.use-as-config-center": "false",
        "dubbo.registry.use-as-metadata-center": "false",
        # The rest keeps it on loopback, which it accepts only under another name.
        "dubbo.protocol.name": "dubbo",
        "dubbo.protocol.host": "provider.test",
        "dubbo.protocol.port": free_port(),
        "dubbo.application.qos-enable": "false",
        "dubbo.network.interface.ignored": ".*",
        "jdk.net.hosts.file": hosts,
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    command = ["java", *jvm(tmp_path), *flags, "-jar", builds.nacos_dubbo()]
    provider = keep(Process([*command, "provider"], tmp_path / "provider.log"))

    async def services():
        provider.check_running()
        items = (await ns.find(ns.instances))["items"]
        return {item["spec"]["service"] for item in items}

    # It registers both as an application and by interface.
    await becomes(services, {"provider", "providers:client.App___Greeter::"}, timeout=120)
    consumer = keep(Process([*command, "consumer"], tmp_path / "consumer.log"))
    await until(lambda: "Hello" in consumer.log or consumer.popen.poll() is not None, timeout=120)
    assert "Hello, consumer" in consumer.log


async def test_idle_clients_return_after_a_restart_and_are_listed_meanwhile(
    start, ns, operator, fleet
):
    clients = {kind: start(kind) for kind in ("python", "go")}
    await all_find(clients)
    await becomes(shown(ns), healthy(*clients))

    all_listed = listed(fleet, *clients)

    async def know(address):
        assert await all_listed() == set(clients)
        views = [await client.get("/instances/orders") for client in clients.values()]
        return all(address in (view or {}) for view in views)

    # Showing its view makes no client send anything. Python's replays only every 30 seconds.
    for how, name, address in (signal.SIGTERM, "west", WEST), (signal.SIGKILL, "east", EAST):
        operator.stop(how)
        operator.start()
        await operator.ready()
        await add(fleet, name, address=address)
        await until(partial(know, address), timeout=90)
    await stays(all_listed, set(clients), LEASE_SECONDS + 1)

    # They would linger if they were only restored, and not held by the new connections.
    for client in clients.values():
        client.process.stop()
    await becomes(all_listed, set(), timeout=5)
