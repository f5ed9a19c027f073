"""What callers may do to the registry, and what must be stored before they are answered."""

import asyncio
import contextlib

from pulsegate.errors import Conflict, Refusal, Unavailable
from pulsegate.gateway.access.door import Door
from pulsegate.gateway.hints import Hints
from pulsegate.gateway.store import Store
from pulsegate.registry.callers import Caller
from pulsegate.registry.instance import ALIVE, Instance, Key
from pulsegate.registry.nacos_spec import NacosService
from pulsegate.registry.pods import Resident
from pulsegate.registry.sharing import Sharing
from pulsegate.registry.spec import InstanceSpec, Lifecycle, Override, State
from pulsegate.registry.succession import with_revision
from pulsegate.replicas.messages import Command, Verb

MOMENT = 0.25
FLUSH_TIMEOUT = 4.0


class Gateway:
    def __init__(self, store: Store, door: Door, sharing: Sharing) -> None:
        self.registry = store.replica.registry
        self.admit = door.admit
        self.sharing = sharing
        self.now = store.replica.ledger.now
        self.hints = Hints(store.replica, sharing)
        self.beats = {"native": 0, "eureka": 0, "nacos": 0, "eureka-peer": 0}
        self._replica = store.replica
        self._store = store

    def beat(
        self, protocol: str, caller: Caller, key: Key, revision: int | None = None
    ) -> Instance | None:
        """None tells the client to register again."""
        known = self.registry.get(key)
        if known is None or known.spec.peer or known.reported_peer:
            return None
        if caller.confined_to and not caller.owns(known):
            caller.check_may_change(known)
            return None
        instance = self.registry.beat(key, revision, caller)
        if instance is None:
            return None
        self.beats[protocol] += 1
        if key in self.hints.moved or (revision and revision != instance.revision):
            self.hints.odd_beat(instance, caller.source, revision)
        if instance.pod is None and self.registry.pods.knows(
            instance.spec.address or caller.source
        ):
            return self._bind_late(caller, instance)
        return instance

    def _bind_late(self, caller: Caller, instance: Instance) -> Instance | None:
        """A process can be quicker to register than its kubelet is to report its pod's address."""
        unbound = instance.spec.lifecycle is Lifecycle.EPHEMERAL and not instance.spec.pod_ref
        if unbound and not caller.unconfirmed:
            try:
                spec = caller.bind(instance.spec, self.registry.pods)
            except Refusal:
                self._replica.submit(Command(Verb.DEREGISTER, instance.key))
                return None
            if spec.pod_ref:
                self._replica.submit(Command(Verb.REGISTER, instance.key, spec))
        return instance

    async def pod_of(self, caller: Caller) -> Resident | None:
        if caller.source and not caller.token_pod and not self.registry.pods.at(caller.source):
            await self._store.look_for_pod(caller.source, caller.namespace)
        return caller.pod(self.registry.pods)

    # Changes. Each returns once this replica shows it, and so does every other that is in touch.

    async def register(
        self, caller: Caller, key: Key, spec: InstanceSpec, *, now: int | None = None
    ) -> Instance:
        """With `now`, in milliseconds, a record that has no revision is given one."""
        pods = self.registry.pods
        caller.check_confirmed()
        if key.namespace not in self.registry.namespaces:
            await self._store.refresh_namespace(key.namespace)
        if refusal := self._store.health.refusal_in(key.namespace):
            raise refusal
        if spec.address and not pods.at(spec.address) and pods.last_at(spec.address):
            # Either the pod that had it has left a process behind, or a new pod has it.
            with contextlib.suppress(Unavailable):
                await self._store.look_for_pod(spec.address, key.namespace)
        spec, known = caller.bind(spec, pods), self.registry.get(key)
        if known and not caller.may_register_over(known):
            if known.phase in ALIVE and not known.declared:
                raise Conflict(self.hints.clash(known, caller.source).message)
            caller.check_may_change(known)
        if now is not None and spec.revision is None:
            spec = with_revision(spec, known, now)

        command = Command(Verb.REGISTER, key, spec)
        await (self._durably if spec.lifecycle is Lifecycle.PERSISTENT else self._submit)(command)
        if instance := self.registry.get(key):
            self.registry.credit(key, caller)
            return instance
        raise Unavailable(f"{key} was removed as it registered: try again")

    async def deregister(self, caller: Caller, key: Key) -> bool:
        """Even an unknown name is passed on: a replica that is out of touch may have taken it."""
        instance, command = self.registry.get(key), Command(Verb.DEREGISTER, key)
        caller.check_may_change(instance)
        await (self._durably if instance and instance.persistent else self._unrepeated)(command)
        return instance is not None

    def disconnect(self, key: Key, connection: str) -> None:
        self._replica.submit(Command(Verb.DISCONNECT, key, connection=connection))

    async def set_nacos_service(
        self, caller: Caller, path: str, settings: NacosService | None
    ) -> None:
        caller.check_may_administer()
        await self._store.set_nacos_service(caller.namespace, path, settings)

    async def report(self, caller: Caller, instance: Instance, state: State) -> None:
        caller.check_may_change(instance)
        await self._unrepeated(Command(Verb.REPORT, instance.key, state=state))

    async def add_metadata(self, caller: Caller, instance: Instance, added: dict[str, str]) -> None:
        caller.check_may_change(instance)
        check_registered(instance)
        await self._unrepeated(Command(Verb.ADD_METADATA, instance.key, metadata=added))

    async def override(self, caller: Caller, instance: Instance, wanted: Override | None) -> None:
        """An administrator's word, through a protocol."""
        caller.check_may_change(instance)
        # What is only in memory may yet be reverted.
        if wanted != instance.spec.override or not self._store.has_override(instance):
            check_registered(instance)
            await self._durably(Command(Verb.OVERRIDE, instance.key, override=wanted))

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
            self._store.check_writable(command.key.namespace)
            await self._store.flush(command.key, MOMENT)

    async def _durably(self, command: Command) -> None:
        """For a change that no heartbeat would repair: it is stored, or undone and refused."""
        key = command.key
        self._store.check_writable(key.namespace)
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
