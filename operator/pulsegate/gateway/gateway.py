"""The door to the registry: who may come in, and what must be stored before they are answered."""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from aiohttp import web

from pulsegate.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from pulsegate.gateway.store import Store
from pulsegate.registry.instance import Instance, Key
from pulsegate.registry.registry import Registry
from pulsegate.registry.spec import DNS_LABEL, DNS_NAME, InstanceSpec, Lifecycle

T = TypeVar("T")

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
        if spec.lifecycle is Lifecycle.PERSISTENT:
            return await self._durably(key, lambda: self.registry.register(key, spec))
        return self.registry.register(key, spec)

    async def deregister(self, key: Key) -> bool:
        if (instance := self.registry.get(key)) and instance.persistent:
            return await self._durably(key, lambda: self.registry.deregister(key))
        return self.registry.deregister(key)

    async def amend(self, instance: Instance, **fields: Any) -> None:
        """An administrator's change through a protocol."""
        key = instance.key
        fields = {name: v for name, v in fields.items() if getattr(instance.spec, name) != v}
        if not fields:
            return
        if instance.declared:
            raise Conflict(
                f"{key} was applied, so only its manifest changes it: "
                f"kubectl -n {key.namespace} edit serviceinstance {key.name}"
            )
        if "override" in fields or instance.persistent:
            await self._durably(key, lambda: self.registry.amend(key, **fields))
        else:
            self.registry.amend(key, **fields)

    async def _durably(self, key: Key, command: Callable[[], T]) -> T:
        """For a change that no heartbeat would repair: it is stored, or undone and refused."""
        self._store.check_writable()
        before = self.registry.get(key)
        result = command()
        after = self.registry.get(key)
        try:
            await self._store.flush(key)
        except Unavailable:
            if self.registry.get(key) is after:
                if before:
                    self.registry.restore(before, self.registry.renewal_time(key))
                else:
                    self.registry.deregister(key)
            raise
        return result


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
