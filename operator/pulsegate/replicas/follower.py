"""A follower's part in one term: it reports beats and commands, and copies the answers."""

import itertools
from collections.abc import Iterator
from math import inf

from pulsegate.errors import refusal_with
from pulsegate.registry.instance import Key
from pulsegate.replicas.backlog import Backlog
from pulsegate.replicas.ledger import Ledger
from pulsegate.replicas.messages import Message, Peer, Presence, Record, Report, Term, Update
from pulsegate.replicas.timing import QUIET, RESEND

COMMANDS_PER_REPORT = 200


class Follower:
    def __init__(self, ledger: Ledger, backlog: Backlog, me: Peer, term: Term) -> None:
        self.heard = -inf
        # Whether the last update left nothing to be told.
        self.current = False
        self._leader_impairment: int | None = None
        self._ledger = ledger
        self._registry = ledger.registry
        self._backlog = backlog
        self._me = me
        self._term = term
        self._started = ledger.monotonic()
        # The numbers of our last report, and of the last that was answered.
        self._sent = self._answered = 0
        self._sent_at = -inf
        self._sent_commands = False
        self._presence = Presence.STAYING
        self._taken = 0
        # Beats that the leader may lack, each with the first report that carried it.
        self._beats: dict[Key, int] = {}
        self._position = 0
        self._snapshot_head: int | None = None
        self._unmentioned: dict[Key, None] = {}
        self._start_snapshot()

    @property
    def quiet_since(self) -> float:
        return max(self.heard, self._started)

    @property
    def hears_leader(self) -> bool:
        return self._ledger.monotonic() - self.heard < QUIET

    @property
    def peer_impairments(self) -> list[int | None]:
        return [self._leader_impairment] if self.hears_leader else []

    def disregard_earlier_updates(self) -> None:
        self._answered, self.current = self._sent, False

    def receive(self, update: Update) -> None:
        if update.follower != self._me or update.number <= self._answered:
            return
        self._answered, self.heard = update.number, self._ledger.monotonic()
        self._beats = {key: first for key, first in self._beats.items() if first > update.number}
        self._taken, self._leader_impairment = update.taken, update.impairment
        for number, why in update.refusals.items():
            self._backlog.refuse(number, refusal_with(*why))
        self.current = False
        if update.after > self._position:
            return
        if self._snapshot_head is None:
            self._snapshot_head = update.head
        if max(update.after, self._snapshot_head) < update.horizon:
            self._start_snapshot()
            return

        for record in update.records:
            self._take(record, update.floor)
        for key, renewal_time in update.renewal_times:
            self._registry.copy_renewal_time(key, renewal_time)
        self._position = update.upto
        if update.upto == update.head:
            for key in list(self._unmentioned):
                self._take(Record(key, 0, None), update.floor)
            self._ledger.floor, self._ledger.copied_at = update.floor, update.time
            self._backlog.confirm(update.settled)
            self.current = True

    def poll(self, presence: Presence, impairment: int) -> Iterator[tuple[Peer, Message]]:
        now, leader = self._ledger.monotonic(), self._term.leader
        self._ledger.forget_old_removals()
        fresh = list(itertools.islice(self._backlog.after(self._taken), COMMANDS_PER_REPORT))
        due = (
            self._answered == self._sent
            or (fresh and not self._sent_commands)
            or presence is not self._presence
            or now - self._sent_at >= RESEND
        )
        if leader and due:
            self._sent, self._sent_at, self._presence = self._sent + 1, now, presence
            self._sent_commands = bool(fresh)
            # A leader that is away is only asked whether it is back.
            in_touch = now - self.quiet_since < QUIET
            report = Report(
                self._me,
                self._term,
                self._ledger.now(),
                number=self._sent,
                position=self._position,
                commands=[(item.number, item.command) for item in fresh],
                beats=self._ages() if in_touch else None,
                presence=presence,
                impairment=impairment,
            )
            if not in_touch:
                self._beats = dict.fromkeys(self._beats, self._sent + 1)
            yield leader, report

    def _ages(self) -> dict[str, dict[str, float]]:
        registry, ages = self._registry, dict[str, dict[str, float]]()
        self._beats.update(dict.fromkeys(registry.renewed, self._sent))
        registry.renewed.clear()
        for key in self._beats:
            if key in registry.keys:
                ages.setdefault(key.namespace, {})[key.name] = registry.unheard_for(key)
        return ages

    def _start_snapshot(self) -> None:
        """Our copy serves on meanwhile. What the leader has not mentioned by the end has gone."""
        self._position, self._snapshot_head = 0, None
        self._unmentioned = dict.fromkeys([*self._registry.keys, *self._ledger.removals])

    def _take(self, record: Record, floor: int) -> None:
        key, stamp, instance = record
        self._unmentioned.pop(key, None)
        command = self._ledger.last_word(key, record)
        if command and (instance or command.stamp > floor):
            self._backlog.add(command)
        else:
            self._registry.copy(key, instance)
            self._ledger.note(key, stamp)
