"""Two replicas and a Lease, on a fake clock."""

import pytest

from pulsegate.replicas.election import Election, Tenancy
from pulsegate.replicas.messages import Peer, Term
from pulsegate.replicas.replica import Replica
from tests.core.world import World


class Electorate:
    def __init__(self):
        self.time, self.lease = 0.0, None
        self.impairment, self.running = {}, {}

    def start(self, name):
        replica = Replica(World().registry, Peer(f"{name}/1", name), lambda: self.time)
        self.impairment[name] = 0
        self.running[name] = (replica, Election(replica, lambda: self.impairment[name]))

    def run(self, seconds):
        """Returns who has held the Lease meanwhile, in order."""
        holders = []
        for _ in range(round(seconds / 0.05)):
            self.time += 0.05
            for replica, election in self.running.values():
                for peer, message in replica.poll():
                    if peer.url in self.running:
                        self.running[peer.url][0].receive(message)
                if election.due:
                    self._visit(replica, election)
            holding = [name for name, (_, election) in self.running.items() if election.holds()]
            assert len(holding) <= 1
            holders += [name for name in holding if [name] != holders[-1:]]
        return holders

    def _visit(self, replica, election):
        election.ask()
        if wanted := election.decide(self.lease):
            renews = wanted.term.leader == replica.me
            self.lease = wanted._replace(renewal=str(self.time)) if renews else wanted
            election.wrote(self.lease)


@pytest.fixture
def two():
    """`a` leads, in epoch 7."""
    two = Electorate()
    two.lease = Tenancy(Term(6, None))
    two.start("a")
    two.start("b")
    assert two.run(3) == ["a"]
    return two


@pytest.mark.parametrize("shared", [0, 5])
def test_the_more_impaired_leader_hands_over_and_does_not_take_the_lease_back(two, shared):
    two.impairment |= {"a": shared + 1, "b": shared}
    assert two.run(11) == ["a"]
    assert two.run(4) == ["a", "b"]
    two.impairment["a"] = shared
    assert two.run(30) == ["b"]


def test_a_fault_that_both_have_moves_nothing_though_they_notice_it_at_different_times(two):
    for name, impairment, seconds in (("a", 1, 8), ("b", 1, 60), ("b", 0, 8), ("a", 0, 8)):
        two.impairment[name] = impairment
        assert two.run(seconds) == ["a"]


def test_a_lease_that_is_restored_to_a_dead_holder_is_put_back_by_the_leader(two):
    two.lease = Tenancy(Term(3, Peer("dead/1", "dead")), "long ago")
    assert two.run(20) == ["a"]
    assert two.lease.term.epoch == 7


def test_a_follower_whose_leader_has_died_follows_one_with_an_earlier_epoch(two):
    del two.running["a"]
    two.lease = Tenancy(Term(3, None))
    two.start("c")
    assert two.run(30) == ["c"]
    assert two.running["b"][0].problem is None
