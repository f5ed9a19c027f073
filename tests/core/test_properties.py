"""Seeded sequences of every command, with the invariants checked after each."""

import contextlib
import random
from collections import Counter

import pytest

from pulsegate.errors import Conflict
from pulsegate.registry.instance import ALIVE, POD_TERMINATING, Phase, Pod
from pulsegate.registry.spec import Override, RegistrySpec, SelfPreservation
from tests.core.world import World, key

NAMES = [f"{namespace}/{name}" for namespace in "ab" for name in "pqrstu"]
PODS = ["x", "y"]
RANK = {"Healthy": 0, "Preserved": 1, "Unhealthy": 2, "Evicted": 3}


def random_spec(rng):
    fields = {"service": rng.choice(["orders", "ORDERS", "pay"]), "interval": rng.choice([1, 2])}
    if rng.random() < 0.3:
        fields["podRef"] = {"name": rng.choice(PODS)}
    if rng.random() < 0.3:
        fields |= {"address": "203.0.113.1", "ports": [{"port": rng.choice([80, 81])}]}
    return fields | {"state": rng.choice(["Up", "Up", "Up", "Down"])}


def step(world, rng):
    """Give one command, and return the name that it was a beat for, if any."""
    name, registry = rng.choice(NAMES), world.registry
    match rng.choices(range(9), weights=[8, 8, 6, 1, 1, 1, 1, 2, 0.3])[0]:
        case 0:
            world.beat(name)
            return name
        case 1:
            lifecycle = rng.choice(["Ephemeral"] * 9 + ["Persistent"])
            with contextlib.suppress(Conflict):
                world.register(name, lifecycle=lifecycle, **random_spec(rng))
            return name
        case 2:
            world.run(rng.choice([0.1, 0.5, 1, 4]))
        case 3:
            world.declare(name, **random_spec(rng))
        case 4:
            registry.deregister(key(name))
        case 5:
            registry.forget(key(name))
        case 6:
            registry.amend(key(name), override=rng.choice([None, Override(out_of_service=True)]))
        case 7:
            ended = rng.choice([None, None, POD_TERMINATING])
            pod = Pod(rng.choice("12"), "203.0.113.2", rng.random() < 0.8, ended)
            registry.set_pod(key(f"{name[0]}/{rng.choice(PODS)}"), rng.choice([pod, pod, None]))
        case 8:
            registry.policies.set(
                name[0],
                RegistrySpec(self_preservation=SelfPreservation(enabled=rng.random() < 0.7)),
            )
    return None


@pytest.mark.parametrize("seed", range(60))
def test_invariants(seed):
    rng, world = random.Random(seed), World()
    registry, copy, heard, sequence = world.registry, {}, {}, 0
    for _ in range(400):
        if beaten := step(world, rng):
            heard[key(beaten)] = world.time

        for _, change in world.changes:
            before, after = change.before, change.after
            sequence += 1
            assert change.sequence == sequence
            assert before == copy.get(after.key)
            copy[after.key] = None if change.removed else after
            if before and RANK.get(after.phase, 3) < RANK.get(before.phase, 3):
                assert beaten, "only a beat improves a phase"
                assert key(beaten) == after.key
            if after.declared and change.removed:
                assert after.cause.reason == "Deleted"
        world.changes.clear()

        assert {name: world.get(name) for name in NAMES} == {n: copy.get(key(n)) for n in NAMES}
        present = [instance for instance in copy.values() if instance]
        assert +Counter(registry.phases) == Counter(instance.phase for instance in present)
        for instance in present:
            assert instance in registry.of_service(instance.key.namespace, instance.spec.service)
            if instance.ready:
                assert instance.phase in ALIVE
                assert not (instance.pod and instance.pod.ended)
            if instance.phase is Phase.HEALTHY and not instance.persistent:
                assert world.time - heard[instance.key] <= instance.terms.expiry + 0.11
            if instance.phase is Phase.PRESERVED:
                assert registry.preserving(instance.key.namespace)

    for namespace in "ab":
        registry.policies.set(
            namespace, RegistrySpec(self_preservation=SelfPreservation(enabled=False))
        )
    world.run(30)
    for instance in filter(None, map(world.get, NAMES)):
        assert instance.persistent or instance.phase in (Phase.PENDING, Phase.EVICTED)
