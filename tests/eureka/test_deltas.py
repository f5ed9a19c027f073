"""Clients that live on deltas, modelled after Java's and Python's, on a fake clock."""

import json
import random
from collections import Counter

import pytest

from pulsegate.protocols.eureka.catalog import Catalog
from pulsegate.protocols.eureka.encode import JSON
from pulsegate.registry.sharing import Sharing
from pulsegate.registry.spec import Override
from tests.core.world import World, key

SHOP = Sharing().scope("shop")


def catalog_of(world):
    catalog = Catalog(world.registry, SHOP)
    world.registry.subscribe(catalog.follow)
    return catalog


def read(reply):
    return json.loads(reply.content)["applications"]


def records(document):
    return [each for app in document["application"] for each in app["instance"]]


def summary(instances):
    return {
        (each["app"], each["instanceId"]): (each["status"], each["ipAddr"]) for each in instances
    }


class Follower:
    def __init__(self, catalog):
        self.full_fetches = -1
        self.fetch_everything(catalog)

    def fetch_everything(self, catalog):
        self.full_fetches += 1
        document = read(catalog.listed.document(JSON, gzip=False))
        self.seen = (document["versions__delta"], document["apps__hashcode"])
        self.copy = summary(records(document))

    def poll(self, catalog):
        delta = read(catalog.recent.document(JSON, gzip=False))
        previous, self.seen = self.seen, (delta["versions__delta"], delta["apps__hashcode"])
        if previous == self.seen:
            return
        for app in delta["application"]:
            for each in app["instance"]:
                if each["actionType"] == "DELETED":
                    self.copy.pop((app["name"], each["instanceId"]), None)
                    continue
                known = any(name == app["name"] for name, _ in self.copy)
                self.copy |= summary([each] if known else app["instance"])
        counts = sorted(Counter(status for status, _ in self.copy.values()).items())
        if "".join(f"{status}_{count}_" for status, count in counts) != delta["apps__hashcode"]:
            self.fetch_everything(catalog)


@pytest.mark.parametrize("seed", range(30))
def test_deltas_alone_keep_a_client_right(seed):
    rng, world = random.Random(seed), World()
    catalog = catalog_of(world)
    client = Follower(catalog)
    for _ in range(60):
        for _ in range(rng.randrange(5)):
            name = rng.choice("abcde")
            match rng.randrange(6):
                case 0:
                    world.registry.deregister(key(name))
                case 1:
                    override = rng.choice([None, Override(out_of_service=True)])
                    world.registry.amend(key(name), override=override)
                case _:
                    world.register(
                        name,
                        interval=rng.choice([5, 100]),
                        service=rng.choice(["orders", "Orders", "pay"]),
                        instanceId=rng.choice([name, name, "shared"]),
                        address=f"203.0.113.{rng.randrange(3)}",
                        state=rng.choice(["Up", "Up", "Down"]),
                    )
        world.run(rng.choice([0, 0, 1, 30]))
        client.poll(catalog)
        assert client.copy == Follower(Catalog(world.registry, SHOP)).copy
    assert client.full_fetches == 0


def test_after_a_restart_a_client_that_missed_a_replacement_fetches_everything():
    before, after = World(), World()
    before.register("old")
    client = Follower(catalog_of(before))
    after.register("new")
    client.poll(catalog_of(after))
    assert list(client.copy) == [("ORDERS", "new")]


def test_a_change_leaves_the_delta_after_its_window_and_beats_show_within_half_a_minute():
    world = World()
    catalog = catalog_of(world)
    world.join("a")
    world.run(179)
    assert records(read(catalog.recent.document(JSON, gzip=False)))
    (earlier,) = records(read(catalog.listed.document(JSON, gzip=False)))
    world.run(31)
    assert not records(read(catalog.recent.document(JSON, gzip=False)))
    (later,) = records(read(catalog.listed.document(JSON, gzip=False)))
    assert later["leaseInfo"]["lastRenewalTimestamp"] > earlier["leaseInfo"]["lastRenewalTimestamp"]


def test_preservation_is_no_change_to_an_eureka_client():
    world = World()
    catalog = catalog_of(world)
    names = world.fleet(10)
    world.run(200)
    world.cut_off.update(names)
    world.run(60)
    delta = read(catalog.recent.document(JSON, gzip=False))
    assert (records(delta), delta["apps__hashcode"]) == ([], "UP_10_")


def test_deletions_keep_little_and_too_many_make_a_client_fetch_everything(monkeypatch):
    monkeypatch.setattr("pulsegate.protocols.eureka.catalog.MOST_DELETIONS", 10)
    world = World()
    catalog = catalog_of(world)
    world.register("old")
    client = Follower(catalog)
    world.registry.deregister(key("old"))
    world.register("new")
    for number in range(25):
        world.register(f"i{number}", metadata={"large": "x" * 100_000})
        world.registry.deregister(key(f"i{number}"))
        assert len(catalog.recent.document(JSON, gzip=False).content) < 15_000
    client.poll(catalog)
    assert (list(client.copy), client.full_fetches) == ([("ORDERS", "new")], 1)
