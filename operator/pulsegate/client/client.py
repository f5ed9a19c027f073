"""The client, for programs that run on asyncio."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from pydantic import TypeAdapter, ValidationError

from pulsegate.client import sigterm
from pulsegate.client.access import Access
from pulsegate.client.connection import Connection
from pulsegate.client.errors import Refused
from pulsegate.client.instance import HealthCheck, Instance, Listener
from pulsegate.client.record import Fields, Record
from pulsegate.client.view import View
from pulsegate.registry.fields import Model, Name
from pulsegate.registry.problems import explain
from pulsegate.registry.spec import Lifecycle, State

log = logging.getLogger("pulsegate.client")

_NAME: TypeAdapter[str] = TypeAdapter(Name)


class Login(TypedDict, total=False):
    namespace: str | None
    username: str | None
    password: str | None
    password_file: str | Path | None
    token_file: str | Path | None


class Options(Fields, total=False):
    state: State
    health_check: HealthCheck | None
    check_timeout: float | None
    listeners: Iterable[Listener]
    persistent: bool
    bind_to_pod: bool


class Client:
    """Use it with `async with`. What is left out comes from the PULSEGATE_ variables."""

    def __init__(self, server: str | Sequence[str] | None = None, **login: Unpack[Login]) -> None:
        given: dict[str, Any] = {"server": server, **login}
        try:
            self._access = Access(**{name: v for name, v in given.items() if v is not None})
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        self._instances: dict[str, Instance] = {}
        self._views: dict[str, View] = {}

    async def __aenter__(self) -> Self:
        self._connection = Connection(self._access)
        sigterm.farewells[self._leave] = asyncio.get_running_loop()
        sigterm.install()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._leave()
        finally:
            sigterm.farewells.pop(self._leave, None)
            await asyncio.gather(*(view.stop() for view in self._views.values()))
            await self._connection.close()

    async def add(self, name: str, service: str, **options: Unpack[Options]) -> Instance:
        """Register an instance and keep it so, in place of any that was added under this name.

        It returns after the first attempt. If the registry is away, attempts go on behind the
        scenes. It raises ValueError or Refused for a mistake that trying again would not mend.
        """
        _checked(name)
        fields: dict[str, Any] = dict(options)
        persistent = fields.pop("persistent", False)
        # An instance with an address of its own may well stand for something outside this pod.
        bound = fields.pop("bind_to_pod", not fields.get("address") and not persistent)
        behaviour = (
            fields.pop("state", State.UP),
            fields.pop("health_check", None),
            fields.pop("check_timeout", None),
            fields.pop("listeners", ()),
        )
        fields |= {
            "service": service,
            "lifecycle": Lifecycle.PERSISTENT if persistent else Lifecycle.EPHEMERAL,
            "pod_ref": self._access.pod() if bound else None,
        }
        instance = Instance(self._connection, name, Record(self._connection, fields), *behaviour)

        try:
            await instance.start()
        except BaseException:
            await instance.stop()
            if instance.standing and name not in self._instances:
                # Cancelled, but too late: it is registered, so it must be taken along on leaving.
                self._instances[name] = instance
            raise
        # Only now, so that a mistake in the new one leaves the earlier one beating.
        earlier, self._instances[name] = self._instances.get(name), instance
        if earlier:
            await earlier.stop()
            instance.send_again()
        return instance

    async def remove(self, name: str) -> None:
        """Deregister, whoever added it. It raises Away or Refused if the registry was not told."""
        if instance := self._instances.pop(_checked(name), None):
            await instance.stop()
        # Every server gets its turn before SIGTERM's patience runs out.
        timeout = sigterm.PATIENCE / (len(self._access.server) + 0.5)
        try:
            await self._connection.call("DELETE", f"instances/{name}", Model, timeout=timeout)
        except Refused as refusal:
            if refusal.status != 404:
                raise

    async def view(self, service: str) -> View:
        """The service's Ready instances, kept current. It is empty if the registry is away."""
        if service not in self._views:
            self._views[service] = View(self._connection, service)
        view = self._views[service]
        try:
            await view.started()
        except Refused:
            self._views.pop(service, None)
            await view.stop()
            raise
        return view

    async def _leave(self) -> None:
        leaving = [
            asyncio.wait_for(self._leave_with(instance), sigterm.PATIENCE)
            for instance in self._instances.values()
        ]
        outcomes = await asyncio.gather(*leaving, return_exceptions=True)
        if problem := next(filter(None, outcomes), None):
            cause = str(problem) or "no answer in time"
            log.warning("could not deregister, so the lease will have to run out: %s", cause)

    async def _leave_with(self, instance: Instance) -> None:
        await (instance.stop() if instance.persistent else self.remove(instance.name))


def _checked(name: str) -> str:
    try:
        return _NAME.validate_python(name)
    except ValidationError as error:
        raise ValueError(f"name: {explain(error)}") from None
