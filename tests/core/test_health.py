import random

import pytest

from pulsegate.errors import NotFound, Unavailable
from pulsegate.health import (
    NAMESPACE_RULES,
    REPLICA_RULES,
    Health,
    NamespaceState,
    ReplicaState,
    Source,
    Status,
)

WATCHES = [Source.PODS, Source.INSTANCES, Source.SERVICES, Source.SECRETS]


@pytest.fixture
def health():
    health = Health(lambda: None)
    health.loaded = True
    return health


def break_watch(health, namespace, source, *, loaded=True, forbidden=True):
    health.report_watch(namespace, source, "broken", loaded=loaded, forbidden=forbidden)


def test_every_state_has_its_rules():
    assert (list(REPLICA_RULES), list(NAMESPACE_RULES)) == ([*ReplicaState], [*NamespaceState])


def test_a_fault_keeps_a_new_replica_unready_and_only_pauses_one_that_has_loaded(health):
    health.report(Source.PODS, "an effect")
    health.report(Source.CRDS, "the cause")
    assert (health.status, health.unready_reason) == (("Degraded", "the cause"), None)
    assert (health.allows.expires, health.why_not_writable("shop")) == (False, "the cause")
    health.loaded = False
    assert health.unready_reason == health.refusal_reason == "the cause"


def test_the_worst_of_a_namespaces_faults_decides_its_answers(health):
    break_watch(health, "shop", Source.SECRETS)
    assert (health.refusal_in("shop"), health.why_not_writable("shop")) == (None, None)
    break_watch(health, "shop", Source.SERVICES)
    assert (health.refusal_in("shop"), health.why_not_writable("shop")) == (None, "broken")
    break_watch(health, "shop", Source.PODS, loaded=False)
    assert isinstance(health.refusal_in("shop"), Unavailable)
    health.report_namespace("shop", Source.NAMESPACE, Status(NamespaceState.GONE, "gone"))
    assert isinstance(health.refusal_in("shop"), NotFound)


def test_a_broken_watch_is_stale_only_while_its_objects_can_change(health):
    break_watch(health, "shop", Source.PODS)
    assert [health.is_stale(Source.PODS, name) for name in ("shop", "pay", None)] == [1, 0, 1]
    break_watch(health, "", Source.PODS)
    assert health.is_stale(Source.PODS, "pay")
    health.report(Source.API_SERVER, "away")
    assert not health.is_stale(Source.PODS, "shop")


def test_only_a_fault_that_another_replica_might_lack_impairs_it(health):
    health.report(Source.LEASE, "nobody renews it")
    break_watch(health, "shop", Source.PODS)
    assert health.impairment == 0
    break_watch(health, "pay", Source.PODS, loaded=False, forbidden=False)
    assert health.impairment == 1
    health.report(Source.CRDS, "missing")
    assert health.impairment > 1000


@pytest.mark.parametrize("seed", range(20))
def test_no_fault_of_other_namespaces_touches_the_replica_or_a_bystander(health, seed):
    rng = random.Random(seed)
    for _ in range(200):
        name, reason = rng.choice("abc"), rng.choice([None, "broken"])
        if rng.random() < 0.7:
            loaded, forbidden = rng.choices([True, False], k=2)
            health.report_watch(
                name, rng.choice(WATCHES), reason, loaded=loaded, forbidden=forbidden
            )
        else:
            status = reason and Status(rng.choice([*NamespaceState]), reason)
            health.report_namespace(name, rng.choice([Source.NAMESPACE, Source.WRITES]), status)
        assert health.status.state is ReplicaState.HEALTHY
        assert not health.refusal_in("bystander")
        assert not health.why_not_writable("bystander")
        assert not any(health.is_stale(watch, "bystander") for watch in WATCHES)
        assert health.degraded_namespaces().keys() == {n for n in "abc" if health.of_namespace(n)}
