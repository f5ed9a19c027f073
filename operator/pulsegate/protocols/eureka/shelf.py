"""Records by application, encoded once. A change drops only the encodings that it outdates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from isal import isal_zlib

from pulsegate.protocols.eureka import encode
from pulsegate.protocols.eureka.encode import Format
from pulsegate.registry.instance import Instance
from pulsegate.registry.roll import Roll
from pulsegate.registry.table import discard
from pulsegate.web.reply import Reply

# This only keeps lastRenewalTimestamp from lagging far.
CACHE_LIFETIME = 30.0
# In records. One that has never been encoded counts for ten more.
WORK_AT_A_TIME = 1000
PACKED_AT_A_TIME = 128 * 1024

# A format, and whether it is gzipped.
Variant = tuple[Format, bool]


@dataclass(slots=True, eq=False)
class Entry:
    instance: Instance
    action: str
    updated: int
    # The record in each format, cut in two at the number that every heartbeat changes.
    halves: dict[Format, tuple[bytes, bytes]] = field(default_factory=dict)

    def encoded(self, form: Format, roll: Roll) -> bytes:
        if form not in self.halves:
            whole = form.instance(encode.record(self.instance, self.action, self.updated, -1))
            head, _, tail = whole.partition(form.renewal_marker + b"-1")
            self.halves[form] = (head + form.renewal_marker, tail)
        head, tail = self.halves[form]
        renewed = encode.milliseconds(roll.renewal_time(self.instance.key))
        return b"%s%d%s" % (head, renewed or self.updated, tail)


class Shelf:
    def __init__(self, roll: Roll, heading: Callable[[], tuple[int, str]]) -> None:
        """`heading` gives a document's version and hash code."""
        self.apps: dict[str, dict[str, Entry]] = {}
        self._roll = roll
        self._heading = heading
        self._edition = 0
        self._expiry = 0.0
        self._sections: dict[Format, dict[str, bytes]] = {encode.JSON: {}, encode.XML: {}}
        self._documents: dict[Variant, tuple[int, Reply]] = {}
        self._app_documents: dict[str, dict[Format, Reply]] = {}

    def put(self, service: str, instance_id: str, entry: Entry | None) -> None:
        if entry:
            self.apps.setdefault(service, {})[instance_id] = entry
        else:
            discard(self.apps, service, instance_id)
        self._edition += 1
        self._app_documents.pop(service, None)
        for sections in self._sections.values():
            sections.pop(service, None)

    def edition(self) -> int:
        """Rises with each change."""
        if (now := self._roll.clock.now()) >= self._expiry:
            self._edition, self._expiry = self._edition + 1, now + CACHE_LIFETIME
            for cache in (self._documents, self._app_documents, *self._sections.values()):
                cache.clear()  # type: ignore[attr-defined]
        return self._edition

    def kept(self, variant: Variant, edition: int) -> Reply | None:
        """The document, if there is one that is at least that new."""
        kept = self._documents.get(variant)
        return kept[1] if kept and kept[0] >= edition else None

    def prepare(self, form: Format) -> Iterator[None]:
        """Does the slow part of `document`, and pauses every few records."""
        done = 0
        for service in self.apps.keys() - self._sections[form].keys():
            for entry in list(self.apps.get(service, {}).values()):
                if form not in entry.halves:
                    entry.encoded(form, self._roll)
                    done += 10
                if (done := done + 1) >= WORK_AT_A_TIME:
                    done = 0
                    yield
            if service in self.apps:
                self._section(service, form)

    def document(self, form: Format, gzip: bool) -> Reply:
        edition = self.edition()
        if reply := self.kept((form, gzip), edition):
            return reply
        for _ in self.prepare(form):
            pass
        sections = list(map(self._sections[form].__getitem__, self.apps))
        pieces = form.applications(*self._heading(), sections)
        reply = _packed(pieces, form) if gzip else plain(pieces, form)
        self._documents[form, gzip] = (edition, reply)
        return reply

    def application(self, service: str, form: Format) -> Reply | None:
        if service not in self.apps:
            return None
        self.edition()
        documents = self._app_documents.setdefault(service, {})
        if form not in documents:
            documents[form] = plain(
                form.document(b"application", self._section(service, form)), form
            )
        return documents[form]

    def _section(self, service: str, form: Format) -> bytes:
        sections = self._sections[form]
        if service not in sections:
            # Java adopts an app that it does not know whole, so deletions must come last to stick.
            entries = sorted(self.apps[service].values(), key=lambda e: e.action == "DELETED")
            sections[service] = section(service, entries, form, self._roll)
        return sections[service]


def section(service: str, entries: Iterable[Entry], form: Format, roll: Roll) -> bytes:
    return form.application(service.upper(), [entry.encoded(form, roll) for entry in entries])


def plain(pieces: list[bytes], form: Format) -> Reply:
    return Reply(b"".join(pieces), form.headers)


def _packed(pieces: list[bytes], form: Format) -> Reply:
    # In portions: the memory for a whole registry costs more than compressing it does.
    packer = isal_zlib.compressobj(2, wbits=16 + isal_zlib.MAX_WBITS)
    step = max(1, PACKED_AT_A_TIME * len(pieces) // sum(map(len, pieces)))
    portions = (b"".join(pieces[at : at + step]) for at in range(0, len(pieces), step))
    packed = b"".join([*map(packer.compress, portions), packer.flush()])
    return Reply(packed, form.headers | {"Content-Encoding": "gzip"})
