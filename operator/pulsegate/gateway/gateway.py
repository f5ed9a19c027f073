"""The door to the registry: who may come in, and what must be stored before they are answered."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Callable, Collection
from weakref import WeakValueDictionary

from aiohttp import web

from pulsegate.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from pulsegate.gateway.store import Store
from pulsegate.registry.instance import Instance, Key
from pulsegate.registry.registry import Registry
from pulsegate.registry.spec import DNS_LABEL, DNS_NAME, InstanceSpec, Lifecycle, Override

_NAMESPACE = re.compile(DNS_LABEL)
_NAME = re.compile(DNS_NAME)


class Gateway:
    def __init__(
        self, registry: Registry, store: Store, served: Collection[str], default: str
    ) -> None:
        self.registry = registry
        self._store = store
        self._served = frozenset(served)
        self._default = default
        self._turns = WeakValueDictionary[Key, asyncio.Lock]()

    async def admit(self, request: web.BaseRequest, namespace: str | None) -> str:
        """The namespace that a request may read and write in: its URL's, else its credential's."""
        if self._store.closed:
            raise Unavailable(self._store.closed)
        if credentials := self._store.credentials:
            allowed = await credentials.namespaces(request.headers.get("Authorization"))
            if namespace is None:
                if len(allowed) > 1:
                    raise Invalid(
                        f"this login is good for {', '.join(sorted(allowed))}: "
                        "put /namespaces/NAME before /eureka in the URL"
                    )
                (namespace,) = allowed
            elif namespace not in allowed:
                _check_namespace(namespace)
                raise Forbidden(
                    f"this credential is good for the namespace {', '.join(sorted(allowed))}, "
                    f"not for {namespace}"
                )
        namespace = namespace or self._default
        if namespace not in self.registry.namespaces:
            _check_namespace(namespace)
            if self._served and namespace not in self._served:
                raise NotFound(f"the namespace {namespace} is not served by this pulsegate")
        return namespace

    async def register(self, key: Key, spec: InstanceSpec) -> Instance:
        if key.namespace not in self.registry.namespaces:
            await self._store.open_namespace(key.namespace)
        if spec.lifecycle is not Lifecycle.PERSISTENT:
            return self.registry.register(key, spec)
        async with self._durably(key):
            return self.registry.register(key, spec)

    async def deregister(self, key: Key) -> bool:
        instance = self.registry.get(key)
        if not (instance and instance.persistent):
            return self.registry.deregister(key)
        async with self._durably(key):
            return self.registry.deregister(key)

    async def override(
        self, key: Key, change: Callable[[Override | None], Override | None]
    ) -> None:
        """An administrator's word, through a protocol."""
        instance = self.registry.get(key)
        if instance is None:
            return
        needless = change(instance.spec.override) == instance.spec.override
        # While another change is being stored, what is in memory may yet be undone.
        if needless and key not in self._turns:
            return
        check_registered(instance)
        async with self._durably(key):
            if instance := self.registry.get(key):
                self.registry.amend(key, override=change(instance.spec.override))

    @contextlib.asynccontextmanager
    async def _durably(self, key: Key) -> AsyncIterator[None]:
        """For a change that no heartbeat would repair: it is stored, or undone and refused."""
        async with self._turns.setdefault(key, asyncio.Lock()):
            self._store.check_writable()
            before = self.registry.get(key)
            yield
            try:
                await self._store.flush(key)
            except Unavailable:
                if before is None:
                    self.registry.deregister(key)
                elif before.persistent:
                    self.registry.restore(before, self.registry.renewal_time(key))
                elif not before.declared:
                    # Its client may have registered again meanwhile, and that stands.
                    self.registry.amend(key, override=before.spec.override)
                raise


def check_registered(instance: Instance) -> None:
    if instance.declared:
        namespace, name = instance.key
        raise Conflict(
            f"{instance.key} was applied, so only its manifest changes it: "
            f"kubectl -n {namespace} edit serviceinstance {name}"
        )


def check_name(name: str) -> None:
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise Invalid(
            f"the name {name[:80]!r} is not a legal object name: use up to 253 lower-case letters, "
            "digits, '-' and '.', with a letter or digit at each end and around each dot"
        )


def _check_namespace(namespace: str) -> None:
    if len(namespace) > 63 or not _NAMESPACE.fullmatch(namespace):
        raise Invalid(
            f"the namespace {namespace[:80]!r} is not a legal name: use up to 63 lower-case "
            "letters, digits and '-', with a letter or digit at each end"
        )
