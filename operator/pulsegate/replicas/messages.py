"""What replicas say to each other. Each message stands alone, and is safe to repeat."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from pulsegate.registry.instance import Cause, Instance, Key
from pulsegate.registry.spec import InstanceSpec, Override, State


class Peer(NamedTuple):
    # A seat, which only one live process can have, then a slash and what tells its lives apart.
    name: str
    url: str

    @property
    def seat(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def host(self) -> str:
        return self.name.partition("/")[0]


class Term(NamedTuple):
    epoch: int
    leader: Peer | None


class Verb(StrEnum):
    REGISTER = "register"
    DEREGISTER = "deregister"
    DISCONNECT = "disconnect"
    REPORT = "report"
    ADD_METADATA = "add-metadata"
    OVERRIDE = "override"
    # Drops what had to be stored before it was confirmed, unless it has been stored after all.
    REVERT = "revert"
    # For an Event about an instance or, if the key has no name, about its namespace.
    WARN = "warn"
    # Changes nothing, but has the leader send the key's record again.
    RECALL = "recall"

    @classmethod
    def _missing_(cls, value: object) -> "Verb":
        """One from a later release."""
        return cls.RECALL


@dataclass(slots=True)
class Command:
    verb: Verb
    key: Key
    spec: InstanceSpec | None = None
    state: State | None = None
    metadata: dict[str, str] | None = None
    override: Override | None = None
    cause: Cause | None = None
    connection: str | None = None
    # When a replica took it from a client: see `Ledger`.
    stamp: int = 0
    # From an Eureka server.
    from_peer: bool = False


class Record(NamedTuple):
    key: Key
    stamp: int
    instance: Instance | None


class Presence(StrEnum):
    STAYING = "staying"
    LEAVING = "leaving"
    GONE = "gone"


@dataclass(slots=True)
class Envelope:
    sender: Peer
    term: Term
    # On the clock of the stamps. Zero from a replica that has no copy yet.
    time: int


@dataclass(slots=True)
class Report(Envelope):
    """From a follower, which asks for what comes after its position."""

    number: int
    position: int
    commands: list[tuple[int, Command]]
    # By namespace and name, how long ago each last beat. None if they are being held back.
    beats: dict[str, dict[str, float]] | None
    presence: Presence
    # See `Health.impairment`. An earlier release does not say.
    impairment: int | None = None


@dataclass(slots=True)
class Update(Envelope):
    """The leader's one answer to a report."""

    follower: Peer
    number: int
    # The present record of each key whose last change comes after one position, and up to another.
    after: int
    upto: int
    records: list[Record]
    head: int
    # Removals up to this position can no longer be told.
    horizon: int
    floor: int
    # The follower's last command that has been run, and its last that every other copy has.
    taken: int
    settled: int
    refusals: dict[int, tuple[int, str]]
    renewal_times: list[tuple[Key, float]]
    impairment: int | None = None


@dataclass(slots=True)
class Notice(Envelope):
    """Tells of a term, and nothing else. One with no leader says that the Lease is free."""


Message = Report | Update | Notice
