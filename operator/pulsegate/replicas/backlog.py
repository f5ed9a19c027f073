"""The commands that a follower has taken, and no leader has confirmed yet."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from pulsegate.errors import Refusal, Unavailable
from pulsegate.registry.instance import Change, Key
from pulsegate.replicas.leader import Done
from pulsegate.replicas.ledger import Ledger
from pulsegate.replicas.messages import Command, Verb
from pulsegate.replicas.timing import QUIET

LONGEST = 100_000


@dataclass(slots=True)
class Item:
    number: int
    command: Command
    # Until its client is answered: since when it waits, and how it is told.
    since: float = 0.0
    done: Done | None = None
    # Whether it may be answered for without a leader.
    provisional: bool = True

    def answer(self, refusal: Refusal | None) -> None:
        if done := self.done:
            self.done = None
            done(refusal)


class Backlog:
    def __init__(self, ledger: Ledger) -> None:
        self.items = deque[Item]()
        self._ledger = ledger
        self._numbers = itertools.count(1)
        self._waiting = deque[Item]()
        self._touched: list[Key] | None = None
        ledger.registry.subscribe(self._follow)

    def submit(self, command: Command, done: Done, *, provisional: bool) -> None:
        if len(self.items) >= LONGEST:
            return done(Unavailable("too many changes are waiting for a leader: try again"))
        item = Item(next(self._numbers), command, self._ledger.monotonic(), done, provisional)
        self.items.append(item)
        self._waiting.append(item)
        return None

    def add(self, command: Command) -> None:
        """Queue a command that nobody waits for, as our copy already shows it."""
        self.items.append(Item(next(self._numbers), command))

    def after(self, number: int) -> Iterator[Item]:
        # Numbers have no gaps.
        skipped = max(0, number + 1 - self.items[0].number) if self.items else 0
        return itertools.islice(self.items, skipped, None)

    def refuse(self, number: int, refusal: Refusal) -> None:
        item = next(self.after(number - 1), None)
        if item and item.number == number:
            item.answer(refusal)
            # If our copy shows it, the leader's record must now win.
            if self._ledger.stamps.get(item.command.key) == item.command.stamp:
                self._ledger.note(item.command.key, 0)

    def confirm(self, number: int) -> None:
        while self.items and self.items[0].number <= number:
            self.items.popleft().answer(None)

    def answer_overdue(self, leader_heard: float) -> None:
        """Without word from a leader, run a command on our own copy, and go on resending it."""
        now, waiting = self._ledger.monotonic(), self._waiting
        while waiting and (
            not waiting[0].done or now - min(waiting[0].since, leader_heard) >= QUIET
        ):
            item = waiting.popleft()
            if item.done:
                refusal = self._run_here(item)
                if refusal:
                    item.command = Command(Verb.RECALL, item.command.key)
                item.answer(refusal)

    def _run_here(self, item: Item) -> Refusal | None:
        if not item.provisional:
            return Unavailable("this cannot be stored while no replica leads: try again")
        touched: list[Key] = []
        self._touched = touched
        try:
            self._ledger.run(item.command)
        except Refusal as refusal:
            return refusal
        finally:
            self._touched = None
        # What it did to other instances here, it may not do at the leader.
        for key in touched:
            if key != item.command.key:
                self.add(Command(Verb.RECALL, key))
        return None

    def _follow(self, change: Change) -> None:
        if self._touched is not None:
            self._touched.append(change.after.key)
