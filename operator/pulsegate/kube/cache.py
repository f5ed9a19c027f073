"""What the API server holds of one kind, as far as we have heard."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from cachetools import TTLCache

from pulsegate.kube.api import EVERYWHERE, REQUEST_TIMEOUT, Api, Json, Kind
from pulsegate.kube.errors import ApiError
from pulsegate.registry.instance import Key
from pulsegate.registry.table import discard

T = TypeVar("T")

# Longer than any news of an object can be under way.
DELETIONS_REMEMBERED_FOR = 600
NO_EFFECT = "it changed nothing: are the CRDs older than pulsegate, or does admission undo it?"


class Stored(NamedTuple, Generic[T]):
    uid: str
    version: int
    value: T


class Cache(Generic[T]):
    """Watches, lists and the answers to our writes all report here, and overtake one another.

    So news is ordered by resourceVersion, and none from before a deletion undoes it. Only a list
    can put a version back, as it must after etcd has been restored.
    """

    def __init__(
        self, api: Api, kind: Kind, read: Callable[[Json], T], selector: str | None = None
    ) -> None:
        self.kind = kind
        self.selection = {"labelSelector": selector} if selector else {}
        self._api = api
        self._read = read
        self._namespaces: dict[str, dict[Key, Stored[T]]] = {}
        self._deleted: TTLCache[str, int] = TTLCache(100_000, DELETIONS_REMEMBERED_FOR)
        self._listener: Callable[[Key, T | None, T | None], None] = lambda key, old, new: None
        self._on_missing: Callable[[Key, T], None] | None = None

    def get(self, key: Key) -> Stored[T] | None:
        entries = self._namespaces.get(key.namespace)
        return entries.get(key) if entries else None

    def items(self) -> list[tuple[Key, T]]:
        return [(key, stored.value) for key, stored in self._entries(EVERYWHERE)]

    def swap(self, key: Key, equal: T) -> None:
        entries = self._namespaces[key.namespace]
        entries[key] = entries[key]._replace(value=equal)

    def subscribe(
        self,
        listener: Callable[[Key, T | None, T | None], None],
        on_missing: Callable[[Key, T], None] | None = None,
    ) -> None:
        """Call `listener(key, old, new)` for each change.

        An object that a list lacks goes to `on_missing(key, old)` instead, if that is given.
        """
        self._listener, self._on_missing = listener, on_missing

    def observe(self, body: Json, *, deleted: bool = False) -> None:
        metadata = body["metadata"]
        key, uid, version = key_of(body), metadata["uid"], int(metadata["resourceVersion"])
        known = self.get(key)
        # An object that leaves our selector is reported as deleted, but it may come back later.
        if version < self._deleted.get(uid, 0):
            return
        if deleted:
            self._deleted[uid] = version
        if known and version < known.version:
            return
        if known and (deleted or known.uid != uid):
            self._drop_deleted(key, version)
            known = None
        if not deleted and (known is None or version > known.version):
            self._store(key, body)

    async def relist(self, namespace: str) -> int:
        """Replace what we hold of a namespace, and return the version to watch from."""
        # The list is newer than all of these. Only what arrives meanwhile can be newer still.
        before = {key: stored[:2] for key, stored in self._entries(namespace)}
        listed, version = set(), 0
        async for page in self._api.pages(self.kind.collection(namespace), self.selection):
            version = int(page["metadata"]["resourceVersion"])
            for body in page["items"]:
                listed.add(key := key_of(body))
                if before.get(key) == self._identity(key):
                    self._replace(key, body, version)
                else:
                    self.observe(body)
        for key, stored in list(self._entries(namespace)):
            if key not in listed and (stored.version <= version or stored[:2] == before.get(key)):
                self._drop_missing(key, version)
        return version

    def clear(self, namespace: str) -> None:
        for key, stored in list(self._entries(namespace)):
            self._drop_missing(key, stored.version)

    async def search(self, namespace: str, field_selector: str, timeout: float) -> list[Key]:
        path, query = self.kind.collection(namespace), {"fieldSelector": field_selector}
        found = (await self._api.call("GET", path, query=query, timeout=timeout))["items"]
        for body in found:
            self.observe(body)
        return list(map(key_of, found))

    async def refetch(self, key: Key, timeout: float = REQUEST_TIMEOUT) -> None:
        known = self.get(key)
        if body := await self._api.find(self.kind.path(key), timeout):
            self.observe(body)
        elif known:
            self._note_not_found(key, known.uid)

    # Writes. Each is conditional on what we last saw; if that was stale, we look again.

    async def create(self, key: Key, metadata: Json, **fields: Any) -> None:
        body = self.kind.new({"name": key.name, **metadata}, **fields)
        await self._write(key, None, "POST", self.kind.collection(key.namespace), body)

    async def put(self, key: Key, stored: Stored[T], parts: Json) -> None:
        """Set parts of an object, each named by its JSON pointer."""
        patch: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": str(stored.version)},
            *({"op": "add", "path": path, "value": value} for path, value in parts.items()),
        ]
        subresource = "/status" if "/status" in parts else ""
        await self._write(key, stored, "PATCH", self.kind.path(key) + subresource, patch)

    async def merge_status(self, key: Key, stored: Stored[T], status: Json) -> None:
        patch = {"metadata": {"uid": stored.uid}, "status": status}
        await self._write(key, stored, "PATCH", self.kind.path(key) + "/status", patch)

    async def delete(self, key: Key, stored: Stored[T]) -> None:
        try:
            options = {"preconditions": {"uid": stored.uid}}
            await self._api.call("DELETE", self.kind.path(key), options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        self._note_not_found(key, stored.uid)

    async def _write(
        self, key: Key, known: Stored[T] | None, method: str, path: str, body: Json | list[Json]
    ) -> None:
        try:
            self.observe(await self._api.call(method, path, body))
            if self.get(key) is known:
                # Without a pause, the same write would follow at once, for ever.
                raise ApiError(200, NO_EFFECT)
        except ApiError as error:
            if error.status in (404, 409):
                await self.refetch(key)
            if self.get(key) is known:
                raise

    def _identity(self, key: Key) -> tuple[str, int] | None:
        stored = self.get(key)
        return stored[:2] if stored else None

    def _entries(self, namespace: str) -> Iterator[tuple[Key, Stored[T]]]:
        for name in [namespace] if namespace else self._namespaces:
            yield from self._namespaces.get(name, {}).items()

    def _replace(self, key: Key, body: Json, list_version: int) -> None:
        uid, version = body["metadata"]["uid"], int(body["metadata"]["resourceVersion"])
        self._deleted.pop(uid, None)
        if (known := self.get(key)) and known.uid != uid:
            self._drop_missing(key, list_version)
        if self._identity(key) != (uid, version):
            self._store(key, body)

    def _store(self, key: Key, body: Json) -> None:
        metadata, known = body["metadata"], self.get(key)
        stored = Stored(metadata["uid"], int(metadata["resourceVersion"]), self._read(body))
        self._namespaces.setdefault(key.namespace, {})[key] = stored
        self._listener(key, known.value if known else None, stored.value)

    def _drop_missing(self, key: Key, version: int) -> None:
        if self._on_missing:
            self._on_missing(key, self._pop(key, version))
        else:
            self._drop_deleted(key, version)

    def _note_not_found(self, key: Key, uid: str) -> None:
        if (known := self.get(key)) and known.uid == uid:
            self._drop_deleted(key, sys.maxsize)

    def _drop_deleted(self, key: Key, version: int) -> None:
        self._listener(key, self._pop(key, version), None)

    def _pop(self, key: Key, version: int) -> T:
        stored = discard(self._namespaces, key.namespace, key)
        self._deleted[stored.uid] = version
        return stored.value


def key_of(body: Json) -> Key:
    return Key(sys.intern(body["metadata"]["namespace"]), body["metadata"]["name"])
