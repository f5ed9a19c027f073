"""Decides which of two things that a client said is the later, whichever replicas heard them."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from pulsegate.registry.instance import DEREGISTERED, Cause, Change, Key
from pulsegate.registry.registry import Registry
from pulsegate.replicas.messages import Command, Record, Verb

MICROSECONDS = 1_000_000
LARGEST_SKEW = 86_400
REMOVALS_REMEMBERED_FOR = 600.0
MOST_REMOVALS_REMEMBERED = 100_000


class Ledger:
    """Keeps the stamp of each key's last command, so that one that comes late undoes nothing.

    Stamps are microseconds on a clock that replicas share. It starts from the wall clock, runs on
    the monotonic one, and is put forward by any message from a replica that is ahead.
    """

    def __init__(self, registry: Registry, monotonic: Callable[[], float]) -> None:
        self.registry = registry
        self.monotonic = monotonic
        self.stamps: dict[Key, int] = {}
        # The keys that have a stamp and no instance, oldest first.
        self.removals = OrderedDict[Key, float]()
        # Removals before this are not known, so a command from before it brings nobody back.
        self.floor = 0
        # The instances that we still have though their objects were deleted, each with the latest
        # stamp that the deletion must have come after. A leader has them only for a moment.
        self.deletions: dict[Key, int] = {}
        # When a leader last told us all that it knew.
        self.copied_at = 0
        # Whether the command that is running came from an Eureka peer, and so is no news to any.
        self.hearsay = False
        # Whoever keeps the objects fills these in.
        self.warn: Callable[[Key, Cause], None] = lambda key, cause: None
        self.revert: Callable[[Key], None] = lambda key: None
        self._metadata_stamps: dict[Key, int] = {}
        self._began_blank: float | None = None
        self._offset = registry.clock.wall() - monotonic()
        self._latest = 0
        registry.subscribe(self._follow)

    def now(self) -> int:
        self._latest = max(self._latest + 1, int((self.monotonic() + self._offset) * MICROSECONDS))
        return self._latest

    def start_blank(self) -> None:
        """We lead with nothing but what is stored, so we know of no earlier removal."""
        self._began_blank, self.floor = self.monotonic(), self.now()

    def adopt(self, time: int) -> None:
        """For a newcomer, whose wall clock must not move the time of those who have stamps."""
        self._offset, self._latest = time / MICROSECONDS - self.monotonic(), time

    def witness(self, time: int) -> float:
        """Take note of another replica's time, and return how many seconds ago that was."""
        age = (self.now() - time) / MICROSECONDS
        if age < 0:
            self.adopt(time)
            if self._began_blank is not None:
                began = int((self._began_blank + self._offset) * MICROSECONDS)
                self.floor = max(self.floor, began)
        return max(age, 0.0)

    def catch_up_with(self, stamps: Iterable[int]) -> None:
        """Stored stamps may come from a wall clock that was ahead. But anyone can edit them."""
        latest = self.now() + LARGEST_SKEW * MICROSECONDS
        self.witness(max((stamp for stamp in stamps if stamp < latest), default=0))

    def stamp(self, command: Command) -> None:
        command.stamp = max(self.now(), self.stamps.get(command.key, 0) + 1)

    def record(self, key: Key) -> Record:
        return Record(key, self.stamps.get(key, 0), self.registry.get(key))

    def note(self, key: Key, stamp: int) -> None:
        self.stamps[key] = stamp
        if self.registry.get(key) is None:
            self.removals.setdefault(key, self.monotonic())

    def run(self, command: Command) -> None:
        self.hearsay = command.from_peer
        try:
            self._run(command)
        finally:
            self.hearsay = False

    def _run(self, command: Command) -> None:
        key, verb, registry = command.key, command.verb, self.registry
        known, instance = self.stamps.get(key, 0), registry.get(key)
        latest = known if known and instance else max(known, self.floor)
        if verb is Verb.OVERRIDE:
            registry.amend(key, override=command.override)
        elif verb is Verb.REVERT:
            self.revert(key)
        elif command.cause:
            self.warn(key, command.cause)
        elif verb is Verb.RECALL:
            pass
        elif command.stamp <= latest:
            # Unless it is remembered, a follower that has run it would resubmit it for ever.
            self.note(key, max(known, command.stamp))
        elif verb is Verb.DEREGISTER and command.from_peer and not (instance and instance.peer):
            # It has come to us since, so this is about its earlier life.
            pass
        elif command.connection:
            # It outdates nothing: its client may have registered through another connection.
            registry.disconnect(key, command.connection)
        elif verb is Verb.ADD_METADATA:
            self._add_metadata(key, command.metadata or {}, command.stamp)
        else:
            # Each of these takes the place of all that the client has said before.
            if command.spec:
                registry.register(key, command.spec)
            elif command.state:
                registry.report(key, command.state)
            elif verb is Verb.DEREGISTER:
                registry.deregister(key)
            self.note(key, command.stamp)

    def _add_metadata(self, key: Key, metadata: dict[str, str], stamp: int) -> None:
        if instance := self.registry.get(key):
            if stamp < self._metadata_stamps.get(key, 0):
                metadata = metadata | instance.spec.metadata
            self.registry.add_metadata(key, metadata)
            self._metadata_stamps[key] = max(stamp, self._metadata_stamps.get(key, 0))

    def has_vanished(self, key: Key) -> bool:
        return self.stamps.get(key, 0) <= self.deletions.get(key, -1)

    def last_word(self, key: Key, theirs: Record) -> Command | None:
        """The command that would bring another copy up to ours, if the client has said more."""
        _, stamp, instance = self.record(key)
        if stamp <= theirs.stamp:
            return None
        if instance is None or instance.cause == DEREGISTERED or self.has_vanished(key):
            return Command(Verb.DEREGISTER, key, stamp=stamp)
        # For these, what is stored decides.
        if instance.persistent or (instance.declared and theirs.instance is None):
            return None
        spec = instance.as_said(instance.peer)
        return Command(Verb.REGISTER, key, spec, stamp=stamp, from_peer=bool(spec.peer))

    def forget_old_removals(self) -> list[Key]:
        oldest, forgotten = self.monotonic() - REMOVALS_REMEMBERED_FOR, []
        while self.removals and (
            len(self.removals) > MOST_REMOVALS_REMEMBERED
            or next(iter(self.removals.values())) < oldest
        ):
            key, _ = self.removals.popitem(last=False)
            # A stamp can come from a stored object, and so be anything.
            self.floor = max(self.floor, min(self.stamps.pop(key), self.now()))
            forgotten.append(key)
        return forgotten

    def _follow(self, change: Change) -> None:
        key = change.after.key
        if change.removed:
            self._metadata_stamps.pop(key, None)
            self.deletions.pop(key, None)
            self.note(key, self.stamps.get(key, 0))
        elif change.before is None:
            self.removals.pop(key, None)
