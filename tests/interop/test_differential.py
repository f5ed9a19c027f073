"""The same requests go to the real Eureka server and to pulsegate."""

import asyncio
import random

import pytest
import xmltodict

from sandbox.eureka import MY_OWN, Eureka, record
from sandbox.java import start_eureka

AMAZON = {"@class": "com.netflix.appinfo.AmazonInfo", "name": "Amazon", "metadata": {"mac": "m"}}
VARIATIONS = [
    {"ipAddr": "host.example"},
    {"port": {"$": "81", "@enabled": "false"}, "securePort": {"$": 8443, "@enabled": True}},
    {"port": None, "securePort": None, "countryId": None, "homePageUrl": None},
    {"leaseInfo": None},
    {"leaseInfo": {"renewalIntervalInSecs": 0, "durationInSecs": 500}},
    {"metadata": {"a/b_c$": "<ü>", "1": 2, "yes": True, "@class": "java.util.HashMap"}},
    {"metadata": None},
    {"dataCenterInfo": AMAZON},
    {"dataCenterInfo": MY_OWN | {"name": "Netflix"}},
    {"vipAddress": "one,two", "secureVipAddress": "two"},
    {"appGroupName": "shop", "asgName": "asg", "sid": "s", "secureHealthCheckUrl": ""},
    {"sid": "na", "unheardOf": 1},
]
MISTAKES = [{"hostName": ""}, {"ipAddr": None}, {"app": "OTHER"}, {"dataCenterInfo": None}]


@pytest.fixture(scope="module")
def real_server(tmp_path_factory):
    fresh = {
        "eureka.server.use-read-only-response-cache": "false",
        "eureka.server.response-cache-auto-expiration-in-seconds": 0,
    }
    server = start_eureka(tmp_path_factory.mktemp("eureka"), fresh)
    try:
        asyncio.run(server.answers("/eureka/apps"))
        yield server
    finally:
        server.stop()


@pytest.fixture
async def servers(real_server, standalone):
    async with (
        Eureka(f"{real_server.url}/eureka") as real,
        Eureka(f"{standalone.url}/eureka") as ours,
    ):
        yield real, ours
        for app in (await real.call("GET", "/apps")).body["applications"]["application"]:
            for each in app["instance"]:
                await real.on("DELETE", each["instanceId"], app=app["name"])


def comparable(value, key=""):
    """Without the servers' own clocks and counters, and with lists in one order."""
    if isinstance(value, list):
        return sorted((comparable(item) for item in value), key=repr)
    if key == "metadata":
        return {name: item for name, item in (value or {}).items() if name != "@class"}
    if isinstance(value, dict):
        return {name: comparable(item, name) for name, item in value.items()}
    if key.endswith("Timestamp") and key != "lastDirtyTimestamp":
        return type(value)
    if key == "versions__delta":
        return int(value) == -1
    # Clients treat ADDED and MODIFIED alike.
    return value == "DELETED" if key == "actionType" else value


def content(answer):
    if answer.status != 200 or not answer.body:
        return answer.status
    is_xml = isinstance(answer.body, bytes)
    return comparable(xmltodict.parse(answer.body) if is_xml else answer.body)


def requests(rng, prefix):
    """Seeded traffic. It steers round the differences that the next test pins down."""
    own = {}
    for _ in range(400):
        app = prefix + rng.choice(["orders", "Pay"])
        instance_id = f"host:{app}:{rng.randrange(4)}"
        path, revision = f"/apps/{app}/{instance_id}", rng.randrange(1, 6)
        status, stored_revision = own.get(instance_id, (None, 0))
        match rng.randrange(12):
            case 0 | 1 | 2:
                said = rng.choice(["UP", "UP", "DOWN", "STARTING"])
                sent = record(instance_id, app, status=said, lastDirtyTimestamp=revision)
                sent |= rng.choice(VARIATIONS) | rng.choice(VARIATIONS)
                if rng.random() < 0.1:
                    sent |= rng.choice(MISTAKES)
                elif revision >= stored_revision:
                    own[instance_id] = (said, revision)
                yield "POST", f"/apps/{app}", {"json": {"instance": sent}}
            case 3:
                yield (
                    "PUT",
                    path + rng.choice(["", f"?status=UP&lastDirtyTimestamp={revision}"]),
                    {},
                )
            case 4:
                own.pop(instance_id, None)
                yield "DELETE", path, {}
            case 5 if status in ("UP", None):
                yield "PUT", f"{path}/status?value=OUT_OF_SERVICE", {}
            case 6:
                yield "DELETE", f"{path}/status?value={status or 'UP'}", {}
            case 7:
                yield "PUT", f"{path}/metadata?zone={revision}&new=a%20b", {}
            case 8:
                yield "GET", rng.choice([path, f"/instances/{instance_id}"]), {}
            case _:
                lists = [
                    "/apps",
                    "/apps/delta",
                    f"/apps/{app}",
                    f"/vips/{app.lower()}",
                    "/svips/two",
                ]
                yield "GET", rng.choice(lists), rng.choice([{}, {"headers": {}}])


def only_apps(prefix, answer):
    """The real server's delta also remembers the earlier tests."""
    apps = answer["applications"].get("application", [])
    apps = apps if isinstance(apps, list) else [apps]
    mine = [app for app in apps if app["name"].startswith(prefix.upper())]
    return answer["applications"]["apps__hashcode"], mine


@pytest.mark.parametrize("seed", range(8))
async def test_seeded_traffic_gets_the_same_answers(servers, seed):
    prefix, history = f"s{seed}-", []
    for method, path, options in requests(random.Random(seed), prefix):
        history.append((method, path, options))
        real, ours = [content(await server.call(method, path, **options)) for server in servers]
        if path == "/apps/delta":
            real, ours = only_apps(prefix, real), only_apps(prefix, ours)
        assert ours == real, history[-10:]


REGISTER_UP, OVERRIDE = {"status": "UP"}, "PUT /status?value=OUT_OF_SERVICE"
# The table in docs/eureka.md: steps, then the status at Eureka and at pulsegate.
DIFFERENCES = {
    "a client says UP after OUT_OF_SERVICE": (
        [{"status": "OUT_OF_SERVICE"}, REGISTER_UP],
        ("OUT_OF_SERVICE", "UP"),
    ),
    "an override is removed": ([REGISTER_UP, OVERRIDE, "DELETE /status"], ("UNKNOWN", "UP")),
    "UP is no override": (
        [REGISTER_UP, OVERRIDE, "PUT /status?value=UP", {"status": "OUT_OF_SERVICE"}],
        ("UP", "OUT_OF_SERVICE"),
    ),
    "an override that matches the status": (
        [{"status": "DOWN"}, "PUT /status?value=DOWN", REGISTER_UP],
        ("UP", "DOWN"),
    ),
    "an override of a client that is down": (
        [{"status": "DOWN"}, OVERRIDE],
        ("OUT_OF_SERVICE", "DOWN"),
    ),
    "a registration brings an override": (
        [{"overriddenStatus": "OUT_OF_SERVICE"}],
        ("OUT_OF_SERVICE", "UP"),
    ),
    "a status in lower case": ([{"status": "up"}], ("UNKNOWN", "UP")),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
async def test_each_listed_difference_is_one(servers, difference):
    steps, expected = DIFFERENCES[difference]
    for server, status in zip(servers, expected, strict=True):
        for step in steps:
            if isinstance(step, dict):
                await server.register("a", **step)
            else:
                await server.on(step.split()[0], "a", step.split()[1])
        assert (await server.get("a"))["status"] == status
