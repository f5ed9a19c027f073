"""`helm upgrade` from the first release keeps what that stored, whole and served."""

import json
from pathlib import Path

import pytest
import yaml

from sandbox.cluster import running_cluster
from sandbox.eureka import Eureka, record
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import until
from sandbox.server import CHART, Pulsegate
from tests.support import HEALTHY, becomes, standing

RELEASE = Path(__file__).parent / "release-0.1.0"
OBJECTS = list(yaml.safe_load_all((RELEASE / "objects.yaml").read_text()))
HELM = ("helm", "upgrade", "--install", "pulsegate")


@pytest.fixture
def cluster():
    """One of its own, as CRDs are cluster-wide."""
    with running_cluster() as cluster:
        yield cluster


def contents(objects):
    return {each["metadata"]["name"]: (each["spec"], each["status"]) for each in objects}


async def test_stored_objects_stay_whole_and_are_served(cluster, supervise):
    home = Namespace(cluster, "default")

    async def stored():
        listed = await home.kubectl("get", "serviceinstances,serviceregistries", "-o", "json")
        return contents(json.loads(listed)["items"])

    async def has_the_new_schema():
        table = await home.kubectl("get", "serviceinstances", "-o", "wide")
        return "PHASE" in table

    await cluster.run(*HELM, RELEASE, "--set=anonymous=true")
    await home.kubectl("wait", "--for=condition=Established", "crd", "--all")
    await home.kubectl("create", "-f", RELEASE / "objects.yaml")

    with pytest.raises(RuntimeError, match="upgrade with --reset-then-reuse-values"):
        await cluster.run(*HELM, CHART, "--reuse-values")
    await cluster.run(*HELM, CHART, "--reset-then-reuse-values")
    await until(has_the_new_schema)
    # A read drops any field that the schema has lost.
    assert await stored() == contents(OBJECTS)

    operator = supervise(await Pulsegate.from_release(home))
    await operator.ready()
    async with Fleet(operator.url, "default") as fleet, Eureka(f"{operator.url}/eureka") as eureka:
        listed = (await fleet.call("GET", "/services/orders")).body["instances"]
        assert {each["address"]: (each["weight"], each["metadata"]) for each in listed} == {
            "203.0.113.1": (2, {"zone": "a"}),
            "203.0.113.2": (5, {"zone": "b"}),
            "203.0.113.3": (1, {}),
            "203.0.113.10": (1, {"canary": "yes", "management.port": "8080", "zone": "a"}),
        }

        sent, found = record("host:orders:8080"), await eureka.get("host:orders:8080")
        sent["metadata"]["canary"] = "yes"
        assert sent.pop("leaseInfo").items() <= found["leaseInfo"].items()
        assert {name: found[name] for name in sent} == sent
        assert (await eureka.get("host:orders:8081"))["status"] == "OUT_OF_SERVICE"

        # No client has to register again.
        assert (await eureka.on("PUT", "host:orders:8080")).status == 200
        for name in ("declared", "ephemeral", "withdrawn", "pending"):
            assert (await fleet.beat(name)).status == 200
        await becomes(standing(home, "pending"), HEALTHY)

    assert await standing(home, "withdrawn")() == ("Healthy", "False", "Overridden")
    specs = {name: spec for name, (spec, _) in (await stored()).items()}
    assert specs == {each["metadata"]["name"]: each["spec"] for each in OBJECTS}
