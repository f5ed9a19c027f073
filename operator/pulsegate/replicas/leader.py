"""The leader's part: it runs every command, and confirms each once the other copies have it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf

from pulsegate.errors import Refusal
from pulsegate.registry.instance import Key
from pulsegate.replicas.ledger import MICROSECONDS, Ledger
from pulsegate.replicas.log import Log
from pulsegate.replicas.messages import (
    Command,
    Message,
    Peer,
    Presence,
    Report,
    Term,
    Update,
)
from pulsegate.replicas.timing import BEATS_LAG, HOLD, QUIET

# Small enough that a snapshot never holds up heartbeats for long.
RECORDS_PER_UPDATE = 200
RENEWAL_TIMES_PER_HOLD = 100
FOLLOWERS_REMEMBERED_FOR = 600.0

# Is told how a command ended: with a refusal, or None.
Done = Callable[[Refusal | None], None]


@dataclass(slots=True)
class Progress:
    """What the leader knows of one follower."""

    peer: Peer
    seen: float = -inf
    # Up to when we have its beats, and when it last had all that it had been offered.
    heard: float = -inf
    current_at: float = -inf
    quiet: bool = False
    presence: Presence = Presence.STAYING
    impairment: int | None = None
    position: int = 0
    offered: float = inf
    # Its latest report, and since when that has waited for its answer.
    number: int = 0
    held_since: float | None = None
    urgent: bool = False
    taken: int = 0
    settled: int = 0
    # Its commands that have been run, each with the position that the other copies must reach.
    unsettled: deque[tuple[int, int]] = field(default_factory=deque)
    refusals: dict[int, tuple[int, str]] = field(default_factory=dict)
    # Renewal times are only for people, so they go round at a fixed pace.
    round: list[Key] = field(default_factory=list)
    round_due: float = -inf

    def in_step(self, now: float) -> bool:
        return now - self.current_at < QUIET


class Leader:
    def __init__(self, ledger: Ledger, me: Peer, term: Term) -> None:
        self.log = Log(dict.fromkeys([*ledger.registry.keys, *ledger.removals]))
        self.followers: dict[Peer, Progress] = {}
        self._ledger = ledger
        self._registry = ledger.registry
        self._me = me
        self._term = term
        self._unsettled = deque[tuple[int, Done]]()

    @property
    def idle(self) -> bool:
        return not self._unsettled and not any(f.unsettled for f in self.in_step())

    @property
    def has_successor(self) -> bool:
        return any(follower.presence is Presence.STAYING for follower in self.in_step())

    @property
    def peer_impairments(self) -> list[int | None]:
        return [each.impairment for each in self.in_step() if each.presence is Presence.STAYING]

    @property
    def has_all_beats(self) -> bool:
        now = self._ledger.monotonic()
        return all(f.quiet or now - f.heard <= BEATS_LAG for f in self.followers.values())

    @property
    def has_lost_touch(self) -> bool:
        return any(f.quiet and f.presence is not Presence.GONE for f in self.followers.values())

    def submit(self, command: Command, done: Done) -> None:
        if (refusal := self._run(command)) or not self.followers:
            done(refusal)
        else:
            self._unsettled.append((self.log.head, done))

    def resign(self) -> None:
        """What no follower has yet stays in our copy, and goes to the next leader from there."""
        while self._unsettled:
            self._unsettled.popleft()[1](None)

    def receive(self, report: Report, age: float) -> None:
        now = self._ledger.monotonic()
        follower = self.followers.setdefault(report.sender, Progress(report.sender))
        if report.number <= follower.number:
            return
        follower.number, follower.held_since = report.number, now
        follower.position, follower.presence = report.position, report.presence
        follower.seen, follower.impairment = now, report.impairment
        if report.beats is not None:
            follower.heard = now - age
            follower.quiet = follower.quiet and age >= QUIET
        if report.position >= follower.offered:
            follower.current_at = now
        follower.urgent |= bool(report.commands) or follower.offered == inf
        if report.presence is Presence.GONE:
            follower.quiet, follower.current_at = True, -inf

        if report.commands:
            first = report.commands[0][0]
            follower.refusals = {n: why for n, why in follower.refusals.items() if n >= first}
        for number, command in report.commands:
            if number > follower.taken:
                if refusal := self._run(command):
                    follower.refusals[number] = (refusal.status, str(refusal))
                elif command.spec:
                    self._registry.credit(command.key, report.sender.name)
                follower.taken = number
                follower.unsettled.append((number, self.log.head))
        self._take_beats(report, age)

    def poll(self, impairment: int) -> Iterator[tuple[Peer, Message]]:
        now = self._ledger.monotonic()
        for key in self._ledger.forget_old_removals():
            self.log.drop(key)
        for follower in list(self.followers.values()):
            if not follower.quiet and now - follower.heard >= QUIET:
                follower.quiet = True
                self._registry.allow_for_lost_beats()
            elif now - follower.seen > FOLLOWERS_REMEMBERED_FOR:
                del self.followers[follower.peer]

        copied = self._copied_by_all_but(None)
        while self._unsettled and self._unsettled[0][0] <= copied:
            self._unsettled.popleft()[1](None)
        for follower in self.followers.values():
            if self._must_answer(follower, now):
                yield follower.peer, self._update(follower, now, impairment)

    def _run(self, command: Command) -> Refusal | None:
        # Even if nothing changes, a follower may need the record. It leaves the log with its stamp.
        self.log.note(command.key)
        self._ledger.note(command.key, self._ledger.stamps.get(command.key, 0))
        try:
            self._ledger.run(command)
        except Refusal as refusal:
            return refusal
        return None

    def _take_beats(self, report: Report, delay: float) -> None:
        stamps, registry = self._ledger.stamps, self._registry
        for namespace, ages in (report.beats or {}).items():
            for name, age in ages.items():
                key = Key(namespace, name)
                # A beat from before a deregistration must not undo it.
                revives = report.time - age * MICROSECONDS > stamps.get(key, 0)
                registry.beat_elsewhere(key, age + delay, report.sender.name, revives=revives)

    def in_step(self) -> list[Progress]:
        now = self._ledger.monotonic()
        return [follower for follower in self.followers.values() if follower.in_step(now)]

    def _copied_by_all_but(self, one: Progress | None) -> int:
        return min((f.position for f in self.in_step() if f is not one), default=self.log.head)

    def _must_answer(self, follower: Progress, now: float) -> bool:
        copied = self._copied_by_all_but(follower) if follower.unsettled else 0
        while follower.unsettled and follower.unsettled[0][1] <= copied:
            follower.settled, follower.urgent = follower.unsettled.popleft()[0], True
        return follower.held_since is not None and (
            follower.urgent
            or follower.position < self.log.head
            or now - follower.held_since >= HOLD
        )

    def _update(self, follower: Progress, now: float, impairment: int) -> Update:
        keys, upto = self.log.read(follower.position, RECORDS_PER_UPDATE)
        follower.held_since, follower.urgent, follower.offered = None, False, self.log.head
        return Update(
            self._me,
            self._term,
            self._ledger.now(),
            follower=follower.peer,
            number=follower.number,
            after=follower.position,
            upto=upto,
            records=[self._ledger.record(key) for key in keys],
            head=self.log.head,
            horizon=self.log.horizon,
            floor=self._ledger.floor,
            taken=follower.taken,
            settled=follower.settled,
            refusals=dict(follower.refusals),
            renewal_times=self._renewal_times([*keys, *self._next_of_round(follower, now)]),
            impairment=impairment,
        )

    def _next_of_round(self, follower: Progress, now: float) -> list[Key]:
        if now < follower.round_due:
            return []
        follower.round_due = now + HOLD
        follower.round = follower.round or list(self._registry.keys)
        keys = follower.round[-RENEWAL_TIMES_PER_HOLD:]
        del follower.round[-RENEWAL_TIMES_PER_HOLD:]
        return keys

    def _renewal_times(self, keys: list[Key]) -> list[tuple[Key, float]]:
        return [(key, time) for key in keys if (time := self._registry.renewal_time(key))]
