import asyncio

from sandbox.process import until

# Short enough to wait out, and long enough for a busy machine to keep.
BRISK = {"intervalSeconds": 0.5, "timeoutSeconds": 3, "evictAfterSeconds": 6}
# Outlasts any test without a beat.
LASTING = {"intervalSeconds": 600}


async def becomes(read, expected, timeout=60):
    """Wait until `await read()` gives `expected`, and show the difference if it never does."""
    seen = None

    async def matches():
        nonlocal seen
        seen = await read()
        return seen == expected

    try:
        await until(matches, timeout)
    except TimeoutError:
        assert seen == expected


async def stays(read, expected, seconds):
    for _ in range(round(seconds / 0.25)):
        assert await read() == expected
        await asyncio.sleep(0.25)


def standing(ns, name):
    """Reads an object's phase, and its Ready condition's status and reason."""

    async def read():
        status = (await ns.instance(name)).get("status", {})
        if "conditions" not in status:
            return None
        (ready,) = status["conditions"]
        return status.get("phase"), ready["status"], ready["reason"]

    return read


def gate(ns, pod):
    async def read():
        condition = await ns.gate(pod)
        return condition.get("status"), condition.get("reason")

    return read


def field(ns, name, *path):
    async def read():
        value = await ns.instance(name)
        for step in path:
            value = (value or {}).get(step)
        return value

    return read


def events(ns, reason):
    async def read():
        items = (await ns.find(f"{ns.core}/events?fieldSelector=reason={reason}"))["items"]
        return [(item["involvedObject"]["name"], item["message"]) for item in items]

    return read


def writes(ns, *resources):
    """What pulsegate has tried to write to these resources."""
    return [w for w in ns.cluster.writes(ns.name) if w["objectRef"]["resource"] in resources]


def listings(fleets):
    """Reads what each of several replicas hands to callers."""

    async def read():
        return [await fleet.discover() for fleet in fleets]

    return read


def statuses(fleets, method="GET", path="/services/orders", **options):
    async def read():
        return [(await fleet.call(method, path, **options)).status for fleet in fleets]

    return read


def metric(server, name):
    async def read():
        return (await server.metrics()).get(name)

    return read


HEALTHY = ("Healthy", "True", "Renewing")
PENDING = ("Pending", "False", "AwaitingHeartbeat")
OPEN = ("True", "InstancesReady")
