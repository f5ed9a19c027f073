"""Kubernetes Events, for `kubectl describe`. Past a limit, they are dropped."""

import logging
import time
from collections import deque
from datetime import UTC, datetime
from functools import partial
from typing import Any

from cachetools import TTLCache

from pulsegate.kube.api import EVENTS, Api, Json
from pulsegate.kube.cache import Cache
from pulsegate.kube.errors import ApiError
from pulsegate.kube.writer import Priority, Write, Writer
from pulsegate.registry.instance import Cause, Key
from pulsegate.registry.registry import Registry

log = logging.getLogger(__name__)

# Each limit is for this many seconds. Each kind has its own in each namespace, so that a storm
# among instances drowns neither the Event that explains it nor another tenant's.
WINDOW = 60
MAX_PER_OBJECT = 10
MAX_PER_KIND = 300
MAX_OBJECTS = 10_000
UNSENT_KEPT_FOR = 600
# Short, since an Event that hangs holds one of its namespace's slots.
TIMEOUT = 1.0


class Events:
    def __init__(self, api: Api, writer: Writer, registry: Registry) -> None:
        self._registry = registry
        self._api = api
        self._writer = writer
        self._unsent: TTLCache[Key, deque[Json]] = TTLCache(MAX_OBJECTS, UNSENT_KEPT_FOR)
        self._counts: TTLCache[str, list[int]] = TTLCache(MAX_OBJECTS, WINDOW)

    def note(self, cache: Cache[Any], key: Key, cause: Cause) -> None:
        self._record("Normal", cache, key, cause)

    def warn(self, cache: Cache[Any], key: Key, cause: Cause) -> None:
        self._record("Warning", cache, key, cause)

    def _record(self, severity: str, cache: Cache[Any], key: Key, cause: Cause) -> None:
        kind, stored = cache.kind, cache.get(key)
        if stored is None or self._registry.following:
            return
        if not self._allows(kind.collection(key.namespace), stored.uid):
            return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = EVENTS.new(
            {"name": f"{key.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            involvedObject={
                "apiVersion": kind.api_version,
                "kind": kind.name,
                "uid": stored.uid,
                **key._asdict(),
            },
            type=severity,
            reason=cause.reason,
            message=cause.message,
            source={"component": "pulsegate"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        self._unsent.setdefault(key, deque(maxlen=MAX_PER_OBJECT)).append(event)
        self._writer.mark(self._plan, key, Priority.EVENT)

    def _allows(self, collection: str, uid: str) -> bool:
        for subject, most in ((uid, MAX_PER_OBJECT), (collection, MAX_PER_KIND)):
            count = self._counts.setdefault(subject, [0])
            if count[0] >= most:
                return False
            count[0] += 1
        return True

    def _plan(self, key: Key) -> Write | None:
        if unsent := self._unsent.get(key):
            return partial(self._send, key, unsent.popleft())
        self._unsent.pop(key, None)
        return None

    async def _send(self, key: Key, event: Json) -> None:
        try:
            await self._api.call("POST", EVENTS.collection(key.namespace), event, timeout=TIMEOUT)
        except ApiError as error:
            log.debug("dropped an Event about %s: %s", key, error)
