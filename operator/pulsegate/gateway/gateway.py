"""The door to the registry: who may come in, and what must be stored before they are answered."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Collection

from aiohttp import web

from pulsegate.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, Unavailable
from pulsegate.gateway.store import Store
from pulsegate.registry.fields import DNS_LABEL, DNS_NAME
from pulsegate.registry.instance import Instance, Key
from pulsegate.registry.spec import InstanceSpec, Lifecycle, Override, State
from pulsegate.replicas.messages import Command, Verb

MOMENT = 0.25
FLUSH_TIMEOUT = 4.0
SHUTTING_DOWN = "pulsegate is shutting down"

_NAMESPACE = re.compile(DNS_LABEL)
_NAME = re.compile(DNS_NAME)


class Gateway:
    def __init__(self, store: Store, served: Collection[str], default: str) -> None:
        self.registry = store.replica.registry
        # At shutdown, it is first unready and then refuses.
        self.leaving = self.shut = False
        self._replica = store.replica
        self._store = store
        self._served = frozenset(served)
        self._default = default

    @property
    def problem(self) -> str | None:
        """Why this replica is not ready, if it is not."""
        return SHUTTING_DOWN if self.leaving else self._store.problem

    async def admit(self, request: web.BaseRequest, namespace: str | None) -> str:
        """The namespace that a request may read and write in: its URL's, else its credential's."""
        if closed := SHUTTING_DOWN if self.shut else self._store.closed:
            raise Unavailable(closed)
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
        if namespace not in (self._served or self.registry.namespaces):
            _check_namespace(namespace)
            if self._served:
                raise NotFound(f"the namespace {namespace} is not served by this pulsegate")
        return namespace

    # Changes. Each returns once this replica shows it, and so does every other that is in touch.

    async def register(self, key: Key, spec: InstanceSpec) -> Instance:
        if key.namespace not in self.registry.namespaces:
            await self._store.open_namespace(key.namespace)
        command = Command(Verb.REGISTER, key, spec)
        await (self._durably if spec.lifecycle is Lifecycle.PERSISTENT else self._submit)(command)
        if instance := self.registry.get(key):
            return instance
        raise Unavailable(f"{key} was removed as it registered: try again")

    async def deregister(self, key: Key) -> bool:
        """Even an unknown name is passed on: a replica that is out of touch may have taken it."""
        instance, command = self.registry.get(key), Command(Verb.DEREGISTER, key)
        await (self._durably if instance and instance.persistent else self._unrepeated)(command)
        return instance is not None

    async def report(self, key: Key, state: State) -> None:
        await self._unrepeated(Command(Verb.REPORT, key, state=state))

    async def add_metadata(self, instance: Instance, metadata: dict[str, str]) -> None:
        check_registered(instance)
        await self._unrepeated(Command(Verb.ADD_METADATA, instance.key, metadata=metadata))

    async def override(
        self, key: Key, change: Callable[[Override | None], Override | None]
    ) -> None:
        """An administrator's word, through a protocol."""
        instance = self.registry.get(key)
        if instance is None:
            return
        wanted = change(instance.spec.override)
        # What is only in memory may yet be reverted.
        if wanted != instance.spec.override or not self._store.has_override(instance):
            check_registered(instance)
            await self._durably(Command(Verb.OVERRIDE, key, override=wanted))

    async def _submit(self, command: Command, *, provisional: bool = True) -> None:
        outcome = asyncio.Future[Refusal | None]()

        def done(refusal: Refusal | None) -> None:
            if not outcome.cancelled():
                outcome.set_result(refusal)

        self._replica.submit(command, done, provisional=provisional)
        if refusal := await outcome:
            raise refusal

    async def _unrepeated(self, command: Command) -> None:
        """No beat would repair its loss, so it gets a moment to be stored before it is answered."""
        await self._submit(command)
        with contextlib.suppress(Unavailable):
            self._store.check_writable()
            await self._store.flush(command.key, MOMENT)

    async def _durably(self, command: Command) -> None:
        """For a change that no heartbeat would repair: it is stored, or undone and refused."""
        key = command.key
        self._store.check_writable()
        try:
            await self._submit(command, provisional=False)
            await self._store.flush(key, FLUSH_TIMEOUT)
        except Unavailable:
            await self._submit(Command(Verb.REVERT, key))
            raise
        # A new leader goes by what is stored, and so may have dropped it.
        if not _shows(command, self.registry.get(key)):
            raise Unavailable(f"{key} changed while this was being stored: try again")


def _shows(command: Command, instance: Instance | None) -> bool:
    if command.verb is Verb.DEREGISTER:
        return not (instance and instance.persistent)
    if instance is None:
        return False
    return command.verb is not Verb.OVERRIDE or instance.spec.override == command.override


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
