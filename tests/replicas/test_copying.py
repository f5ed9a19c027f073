"""A leader and a follower, joined by their messages as those go over the wire."""

import itertools
import random

import orjson
import pytest

from pulsegate.protocols.eureka.decode import registration
from pulsegate.registry.instance import Pod
from pulsegate.replicas import ledger
from pulsegate.replicas.messages import Command, Peer, Verb
from pulsegate.replicas.replica import Replica
from pulsegate.replicas.wire import decode, encode
from sandbox.eureka import record
from tests.core.world import World, key, spec


class Pair:
    def __init__(self):
        self.worlds = World(), World()
        self.leader, self.follower = (
            Replica(world.registry, Peer(f"{name}/1", name), lambda: self.worlds[0].time)
            for name, world in zip("ab", self.worlds, strict=True)
        )
        self.leader.lead(1)
        self.follower.follow(self.leader.term)
        self.largest = 0

    def run(self, seconds, linked=True):
        for _ in range(round(seconds / 0.05)):
            for world in self.worlds:
                world.time += 0.05
            for source, target in ((self.follower, self.leader), (self.leader, self.follower)):
                for _, message in source.poll():
                    self.largest = max(self.largest, len(getattr(message, "records", ())))
                    if linked:
                        target.receive(decode(encode(message)))
            self.leader.registry.sweep()

    def agree(self):
        one, other = self.leader.registry, self.follower.registry
        return {k: one.get(k) for k in one.keys} == {k: other.get(k) for k in other.keys}


def submit(replica, verb, name, *arguments, **fields):
    outcomes = []
    replica.submit(Command(verb, key(name), *arguments, **fields), outcomes.append)
    return outcomes


@pytest.fixture
def pair():
    return Pair()


def test_a_snapshot_comes_in_pieces_and_is_served_only_when_whole(pair):
    full = registration(orjson.dumps({"instance": record("ü/#")}), "", "ORDERS")
    for number in range(1000):
        submit(pair.leader, Verb.REGISTER, f"i{number}", full)
    pair.run(0.15)
    assert 0 < len(pair.follower.registry.keys) < 1000
    assert pair.follower.problem
    pair.run(0.3)
    assert (pair.follower.problem, pair.agree(), pair.largest) == (None, True, 200)


def test_a_follower_that_missed_forgotten_removals_starts_anew(pair, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_REMOVALS_REMEMBERED", 2)
    for number in range(10):
        submit(pair.leader, Verb.REGISTER, f"i{number}", spec(interval=600))
    pair.run(1)
    for number in range(8):
        submit(pair.leader, Verb.DEREGISTER, f"i{number}")
    pair.run(1, linked=False)
    pair.run(1)
    assert sorted(name for _, name in pair.follower.registry.keys) == ["i8", "i9"]


def test_a_late_registration_brings_nobody_back_even_if_the_removal_is_forgotten(pair, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_REMOVALS_REMEMBERED", 0)
    pair.run(1)
    outcomes = submit(pair.follower, Verb.REGISTER, "a", spec(interval=600))
    pair.run(1.1, linked=False)
    assert (outcomes, bool(pair.follower.registry.get(key("a")))) == ([None], True)
    submit(pair.leader, Verb.DEREGISTER, "a")
    pair.run(1, linked=False)
    pair.run(1)
    assert not pair.leader.registry.keys
    assert pair.agree()


def test_a_beat_from_before_a_deregistration_revives_no_declared_instance(pair):
    pair.worlds[0].declare("a")
    pair.run(1)
    pair.follower.registry.beat(key("a"))
    pair.run(0.1, linked=False)
    submit(pair.leader, Verb.DEREGISTER, "a")
    pair.run(1)
    assert pair.worlds[1].phase("a") == "Evicted"
    pair.follower.registry.beat(key("a"))
    pair.run(1)
    assert pair.worlds[1].phase("a") == "Healthy"


def test_a_follower_that_comes_and_goes_keeps_nobody_for_ever(pair):
    submit(pair.leader, Verb.REGISTER, "dead", spec())
    for _ in range(15):
        pair.run(3)
        pair.run(1.2, linked=False)
    assert 16 + 15 < pair.worlds[0].unlisted()["dead"] < 60


def test_a_deposed_leader_resubmits_what_only_it_has(pair):
    for name in ("leaves", "moves"):
        submit(pair.leader, Verb.REGISTER, name, spec(interval=600))
    pair.run(1)
    submit(pair.leader, Verb.DEREGISTER, "leaves")
    submit(pair.leader, Verb.REGISTER, "arrives", spec(interval=600))
    submit(pair.leader, Verb.REGISTER, "moves", spec(interval=600, weight=2))
    pair.run(2, linked=False)
    pair.follower.lead(2)
    submit(pair.follower, Verb.REGISTER, "moves", spec(interval=600, weight=3))
    pair.leader, pair.follower = pair.follower, pair.leader
    pair.run(1)
    weights = {each.key.name: each.weight for each in pair.leader.registry.of_namespace("shop")}
    assert (weights, pair.agree()) == ({"arrives": 1, "moves": 3}, True)


@pytest.mark.parametrize(
    "meanwhile",
    [
        {"verb": Verb.ADD_METADATA, "metadata": {"k": "v"}},
        {"verb": Verb.REGISTER, "spec": spec("Persistent")},
    ],
)
def test_metadata_or_a_refusal_outdates_no_deregistration(pair, meanwhile):
    submit(pair.leader, Verb.REGISTER, "a", spec(interval=600))
    pair.run(1)
    submit(pair.follower, Verb.DEREGISTER, "a")
    pair.run(1.2, linked=False)
    submit(pair.leader, name="a", **meanwhile)
    pair.run(1)
    assert (list(pair.leader.registry.keys), pair.agree()) == ([], True)


def test_late_metadata_adds_its_keys_and_overwrites_no_later_value(pair):
    submit(pair.leader, Verb.REGISTER, "a", spec(interval=600))
    pair.run(1)
    submit(pair.follower, Verb.ADD_METADATA, "a", metadata={"k": "old", "more": "yes"})
    pair.run(1.2, linked=False)
    submit(pair.leader, Verb.ADD_METADATA, "a", metadata={"k": "new"})
    pair.run(1)
    assert (pair.worlds[0].get("a").metadata, pair.agree()) == ({"k": "new", "more": "yes"}, True)


def test_what_a_follower_confirmed_alone_gives_way_to_the_leaders_refusal(pair):
    pair.run(1)
    submit(pair.leader, Verb.REGISTER, "a", spec("Persistent"))
    pair.run(0.1, linked=False)
    submit(pair.follower, Verb.REGISTER, "a", spec())
    pair.run(1.2, linked=False)
    assert not pair.worlds[1].get("a").persistent
    pair.run(1)
    assert (pair.worlds[1].get("a").persistent, pair.follower.idle) == (True, True)


def test_a_later_release_may_say_more(pair):
    pair.leader.registry.set_pod(key("pod"), Pod("uid"))
    submit(pair.leader, Verb.REGISTER, "a", spec(podRef={"name": "pod"}))
    ((_, report),) = pair.follower.poll()
    pair.leader.receive(report)
    ((_, update),) = pair.leader.poll()
    fields = orjson.loads(encode(update).removeprefix(b"Update ")) | {"more": 1}
    instance = fields["records"][0][2]
    instance[1]["more"] = 1
    instance[5].append(1)
    instance.append(1)
    assert decode(b"Update " + orjson.dumps(fields)) == update
    assert decode(b"Gossip {}") is None
    assert Verb("gossip") is Verb.RECALL


def test_a_confirmation_waits_for_no_timer():
    """With the clock stopped, only messages can move things on."""
    world = World()
    replicas = {n: Replica(World().registry, Peer(f"{n}/1", n), lambda: world.time) for n in "abc"}
    replicas["a"].lead(1)
    for name in "bc":
        replicas[name].follow(replicas["a"].term)
    rng, in_flight = random.Random(0), {pair: [] for pair in itertools.permutations("abc", 2)}

    def exchange():
        while True:
            for name, replica in replicas.items():
                for peer, message in replica.poll():
                    in_flight[name, peer.url].append(message)
            if not (busy := [pair for pair, messages in in_flight.items() if messages]):
                return
            pair = rng.choice(busy)
            replicas[pair[1]].receive(in_flight[pair].pop(0))

    exchange()
    world.time += 0.01
    for number in range(100):
        outcomes = submit(replicas[rng.choice("abc")], Verb.REGISTER, f"i{number}", spec())
        exchange()
        assert outcomes == [None]
        assert all(replica.registry.get(key(f"i{number}")) for replica in replicas.values())
