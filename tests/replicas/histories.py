"""Seeded histories of three replicas, with the promises checked at each step.

A gentle history has one fault and a sound network, and nothing may be lost. In a wild one faults
overlap, and messages are lost, late and repeated. There a change is excused only as the docs say:
every replica that had it died before it was stored, the new leader had no copy, or the replicas'
shared clock was split, by a late message or by such a leader's wall clock.
"""

import contextlib
import heapq
import itertools
import logging
import multiprocessing
import random
import sys
from collections import Counter
from functools import cache

from pulsegate.kube.api import INSTANCES
from pulsegate.kube.errors import ApiError
from pulsegate.replicas.ledger import MICROSECONDS
from pulsegate.replicas.messages import Command, Verb
from tests.core.world import key, spec
from tests.replicas.machines import ApiServer, Machine

STEP = 0.25
DELAYS = [0.1, 0.3, 0.6, 1.2, 4]
SEATS = "abc"
FAULTS = [
    "crash",
    "crash as it confirms",
    "freeze",
    "stop",
    "peers",
    "api",
    "clients",
    "all api",
    "wall",
]
LINK_FAULTS = ["peers", "one way"]
WILD_FAULTS = [*FAULTS, "crash all", "one way"]

LEASE = {"interval": 1, "lease": {"timeoutSeconds": 4, "evictAfterSeconds": 5}}
STEADY = {"s1": spec(**LEASE), "s2": spec(**LEASE), "s3": spec(**LEASE, podRef={"name": "pod"})}
BEATING = {**STEADY, "declared": None, "dies": spec(**LEASE)}


@cache
def version(number):
    return spec(interval=600, service="churn", metadata={"version": str(number)})


class Churner:
    """Registers and deregisters one name, never beats, and asks again until it is answered."""

    def __init__(self, name):
        self.key = key(name)
        # A version, or None for a deregistration.
        self.wanted = None
        self.command = self.registered = None
        self.retry_at = 0
        self.confirmed = True
        self.excused = False
        self.seen_gone_by = set()

    def shown_by(self, record):
        return (int(record.metadata["version"]) if record else None) == self.wanted


class History:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.wild = seed % 4 != 0
        self.time = 0.0
        self.loss = self.lateness = 0.0
        self.write_chance = rng.choice([0.1, 0.5, 1])
        self.api = ApiServer()
        self.counts = Counter()
        self.cut = Counter()
        self.churners = [Churner(f"c{number}") for number in range(3)]
        self.machines = {}
        # Clients keep a connection for as long as it works, or else go anywhere each time.
        self._connections = {} if rng.random() < 0.5 else None
        self._doomed = None
        self._late_writes = 0
        self._agenda = []
        self._order = itertools.count()
        self._dies_at, self._silence_ends = 1e9, 0
        self._churning = self._checking = False

    def play(self):
        declared = {"metadata": {"name": "declared"}, "spec": spec("Declared", **LEASE).as_json()}
        self.api.apply("POST", INSTANCES.collection("shop"), declared)
        for seat in SEATS:
            self.start(seat)
        self.run_until(lambda: self.agreed(BEATING), "the start")

        rng, begun = self.rng, self.time
        self._churning = self._checking = True
        self._dies_at = begun + rng.uniform(0, 15)
        if self.wild:
            self.loss, self.lateness = rng.choice([0, 0.05, 0.2]), rng.choice([0, 0.05, 0.2])
        for _ in range(rng.randint(1, 4) if self.wild else 1):
            self.later(rng.uniform(1, 14), self.fault)
        self.run_until(lambda: self.time > begun + 16, "the faults")
        self._churning = False
        self.loss = self.lateness = 0
        self.write_chance = 1
        self.run_until(
            lambda: not self._agenda and self.agreed(BEATING.keys() - {"dies"}), "the end"
        )

        for churner in self.churners:
            instance = self.machines["a"].registry.get(churner.key)
            if not churner.shown_by(instance and instance.spec):
                assert churner.excused, f"{churner.key} is not {churner.wanted}"
                self.counts["excused losses"] += 1
        return self.counts

    def agreed(self, alive):
        """Whether all serve the same copy, which is what is stored, with these beating ones."""
        machines = self.machines.values()
        if len(machines) < 3 or not all(m.serving and m.replica.idle for m in machines):
            return False
        first, *rest = ({k.name: m.registry.get(k) for k in m.registry.keys} for m in machines)
        stored = {name: body["read"] for name, body in self.api.objects.items()}
        return (
            all(churner.confirmed for churner in self.churners)
            and first.keys() & BEATING.keys() == set(alive)
            and all(copy == first for copy in rest)
            and sum(machine.election.holds() for machine in machines) == 1
            and {n: (o.spec, o.status.phase) for n, o in stored.items()}
            == {n: (i.spec, "Healthy") for n, i in first.items()}
        )

    # Faults.

    def later(self, delay, action):
        heapq.heappush(self._agenda, (self.time + delay, next(self._order), action))

    def fault(self):
        rng = self.rng
        kind = rng.choice(WILD_FAULTS if self.wild else FAULTS)
        leaders = [seat for seat, machine in self.machines.items() if machine.replica.leader]
        seat = rng.choice(leaders if leaders and rng.random() < 0.6 else SEATS)
        machine, duration = self.machines.get(seat), rng.choice([0.5, 2, 5, 16])
        self.counts[kind] += 1
        if kind == "crash all":
            for each in list(self.machines):
                self.crash(each, rng.uniform(0, 3))
        elif not machine or machine.frozen:
            return
        elif kind == "crash":
            self.crash(seat, duration)
        elif kind == "crash as it confirms":
            self._doomed = machine
        elif kind == "freeze":
            machine.frozen = True
            self.later(duration, lambda: setattr(machine, "frozen", False))
        elif kind == "stop":
            machine.election.leave()
            self.later(2, machine.election.depart)
            self.later(2.5, lambda: self.machines.get(seat) is machine and self.crash(seat, 0.5))
        elif kind == "wall":
            machine.wall_offset += rng.choice([3600, -3600])
        else:
            what = kind if kind == "all api" else (kind, seat)
            self.cut[what] += 1
            self.later(duration, lambda: self.cut.subtract([what]))

    def start(self, seat):
        if self.reaches_api(seat):
            self.machines[seat] = Machine(self, seat)
        else:
            self.later(1, lambda: self.start(seat))

    def crash(self, seat, duration):
        del self.machines[seat]
        self.later(duration, lambda: self.start(seat))
        self.excuse(lambda churner: not any(self.has(m, churner) for m in self.machines.values()))

    def has(self, machine, churner):
        return machine.replica.ledger.stamps.get(churner.key, 0) >= churner.command.stamp

    def excuse(self, applies):
        for churner in self.churners:
            if self.wild and churner.command and applies(churner):
                churner.excused |= not self.is_stored(churner)

    def is_stored(self, churner):
        """A deregistration is stored by deleting the last registration, if no other is to come."""
        unsent = (item.command for m in self.machines.values() for item in m.replica._backlog.items)
        to_come = self._late_writes or any(command.key == churner.key for command in unsent)
        copies = filter(None, (m.registry.get(churner.key) for m in self.machines.values()))
        ever = [
            body["read"].spec
            for body, _ in self.api.history
            if body["metadata"]["name"] == churner.key.name
        ]
        if churner.wanted is None and (to_come or any(each.spec not in ever for each in copies)):
            return False
        last = (churner.key.name, churner.registered)
        news = [
            deleted
            for body, deleted in self.api.history
            if (body["metadata"]["name"], body["read"].spec) == last
        ]
        return bool(news) and news[-1] == (churner.wanted is None)

    def delays_write(self, write):
        def land():
            self._late_writes -= 1
            with contextlib.suppress(ApiError):
                write()

        if late := self.rng.random() < self.lateness:
            self._late_writes += 1
            self.later(self.rng.uniform(0, 2), land)
        return late

    def reaches_api(self, seat):
        return not (self.cut["all api"] or self.cut["api", seat])

    def reaches_clients(self, seat):
        # Nothing is promised to the clients of a replica that has lost both its peers and the API.
        alone = self.cut["api", seat] and any(self.cut[k, s] for k in LINK_FAULTS for s in SEATS)
        return not (alone or self.cut["clients", seat])

    # Time.

    def run_until(self, condition, what):
        deadline = self.time + 120
        while not (self.time % 1 == 0 and condition()):
            assert self.time < deadline, f"{what} never settled"
            self.step()

    def step(self):
        self.time += STEP
        while self._agenda and self._agenda[0][0] <= self.time:
            heapq.heappop(self._agenda)[2]()
        running = [machine for machine in self.machines.values() if not machine.frozen]
        self.rng.shuffle(running)
        self.act_as_clients(running)
        for machine in running:
            machine.woken = True
        self.exchange(running)
        for machine in (machine for machine in running if not machine.frozen):
            if self.reaches_api(machine.seat):
                blank = not (machine.replica.ledger.copied_at or machine.replica.ledger.floor)
                machine.use_api()
                if blank and machine.replica.leader:
                    self.excuse(lambda churner: churner.wanted is not None)
            else:
                machine.elect(reachable=False)
            machine.sweep()
        self.exchange(running)
        if self._checking:
            self.check(running)

    def exchange(self, running):
        while busy := [m for m in running if (m.woken or m.inbox) and not m.frozen]:
            for machine in busy:
                while machine.inbox:
                    machine.replica.receive(machine.inbox.pop(0))
                outgoing = machine.replica.poll()
                machine.woken = False
                for peer, message in () if machine.frozen else outgoing:
                    self.send(machine.seat, peer.url, message)

    def send(self, source, target, message):
        def arrive():
            if machine := self.machines.get(target):
                machine.inbox.append(message)

        cut, chance = self.cut, self.rng.random
        if cut["peers", source] or cut["peers", target] or cut["one way", target]:
            return
        self.counts["messages"] += 1
        if chance() < self.lateness:
            self.later(self.rng.choice(DELAYS), arrive)
            if chance() < 0.7:
                return
        if chance() >= self.loss:
            arrive()

    # Clients. Each request goes to any replica that answers.

    def act_as_clients(self, running):
        rng = self.rng
        open_to_clients = [m for m in running if m.serving and self.reaches_clients(m.seat)]
        if not open_to_clients:
            if any(m.serving and not self.reaches_api(m.seat) for m in running):
                # With several faults at once, no beat gets anywhere.
                self._silence_ends = self.time + 4
            return
        for index, (name, record) in enumerate(BEATING.items()):
            due = (self.time / STEP + index) % 4 == 0
            if due and (name != "dies" or self.time < self._dies_at):
                machine = rng.choice(open_to_clients)
                if self._connections is not None:
                    kept = self._connections.get(name)
                    machine = self._connections[name] = kept if kept in open_to_clients else machine
                if not machine.registry.beat(key(name)) and record:
                    machine.replica.submit(
                        Command(Verb.REGISTER, key(name), record), lambda _: None
                    )
        for churner in self.churners:
            if churner.confirmed and self._churning and rng.random() < 0.1:
                leaves = churner.wanted is not None and rng.random() < 0.6
                churner.wanted = None if leaves else int(self.time / STEP)
                churner.confirmed, churner.retry_at = False, 0
            machine = rng.choice(open_to_clients)
            if not churner.confirmed and self.time >= churner.retry_at and not machine.frozen:
                self.ask(churner, machine)

    def ask(self, churner, machine):
        def done(refusal):
            assert refusal is None
            if churner.command is command:
                churner.confirmed = True
                self.counts["confirmed changes"] += 1
                if machine is self._doomed and self.machines.get(machine.seat) is machine:
                    machine.frozen = True
                    self.crash(machine.seat, 2)

        if churner.wanted is None:
            command = Command(Verb.DEREGISTER, churner.key)
        else:
            churner.registered = version(churner.wanted)
            command = Command(Verb.REGISTER, churner.key, churner.registered)
        churner.command, churner.retry_at = command, self.time + 2
        churner.seen_gone_by.clear()
        clocks = [m.replica.ledger.now() for m in self.machines.values() if m.replica._has_copy]
        churner.excused = self.wild and max(clocks) - min(clocks) > 0.9 * STEP * MICROSECONDS
        self.counts["changes on clocks that differ"] += churner.excused
        machine.replica.submit(command, done)

    def check(self, running):
        assert sum(machine.election.holds() for machine in self.machines.values()) <= 1
        for machine in running:
            if not machine.serving:
                continue
            for name in BEATING if self.time > self._silence_ends else ():
                if name != "dies" or self.time < self._dies_at:
                    instance = machine.registry.get(key(name))
                    assert instance, f"{machine.seat} has unlisted {name} at {self.time}"
                    assert instance.ready, f"{machine.seat} has hidden {name} at {self.time}"
            for churner in self.churners:
                if churner.command and churner.confirmed and churner.wanted is None:
                    if machine.registry.get(churner.key):
                        back = machine in churner.seen_gone_by and not churner.excused
                        assert not back, f"{machine.seat} brought {churner.key} back at {self.time}"
                    elif self.has(machine, churner):
                        churner.seen_gone_by.add(machine)


def outcome(seed):
    try:
        return History(seed).play() + Counter(histories=1)
    except AssertionError as error:
        print(f"seed {seed}: {str(error)[:200]}", flush=True)
        return Counter(histories=1, failures=1)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with multiprocessing.Pool() as pool:
        total = sum(pool.imap_unordered(outcome, range(int(sys.argv[1])), 50), Counter())
    print(dict(total))
    sys.exit(1 if total["failures"] else 0)
