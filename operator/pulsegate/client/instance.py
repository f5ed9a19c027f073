"""An instance that a client keeps registered, and keeps true."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any, Unpack

from pulsegate.client.connection import Connection
from pulsegate.client.errors import Refused
from pulsegate.client.probe import Look, Probe
from pulsegate.client.record import Fields, Record
from pulsegate.client.sender import Sender
from pulsegate.protocols.native.messages import Registration, Standing
from pulsegate.registry.spec import Lifecycle, State

log = logging.getLogger("pulsegate.client")


@dataclass(frozen=True)
class StateChanged:
    before: State
    after: State


@dataclass(frozen=True)
class Registered:
    """The registry has taken the record, for the first time or again."""

    standing: Standing


Event = StateChanged | Registered
Listener = Callable[[Event], object]
# True or nothing is Up. False, an exception or a hang is Down. A State is taken as it is.
HealthCheck = Look[bool | State | None]


class Instance:
    """`Client.add` makes one. Its plain methods may be called from any thread."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        record: Record,
        state: State,
        health_check: HealthCheck | None,
        check_timeout: float | None,
        listeners: Iterable[Listener],
    ) -> None:
        self.name = name
        self._loop = asyncio.get_running_loop()
        self._record = record
        self._said = self._reported = State(state)
        self._health = State.UP
        self._health_check = Probe(health_check) if health_check else None
        self._check_timeout = check_timeout
        self._listeners = list(listeners)
        self._refresh_wanted = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sender = Sender(connection, name, self._registration, self._on_registered)

    @property
    def persistent(self) -> bool:
        return self._record.current.lifecycle is Lifecycle.PERSISTENT

    @property
    def state(self) -> State:
        """What the application said or, if that is Up, what the health check says."""
        return self._health if self._said is State.UP else self._said

    @property
    def standing(self) -> Standing | None:
        """The answer to the latest registration, if there has been one."""
        return self._sender.standing

    def set_state(self, state: State) -> None:
        self._said = State(state)
        self._loop.call_soon_threadsafe(self._report, self.state)

    def update(self, **fields: Unpack[Fields]) -> None:
        """Change some of what `Client.add` was given."""
        self._record.update(fields)
        self.refresh()

    def refresh(self) -> None:
        """Ask the health check and each field's function now, and not at the next interval."""
        self._loop.call_soon_threadsafe(self._refresh_wanted.set)

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    async def registered(self) -> None:
        """Wait for as long as the registry is away. Raises Refused if it turns us down."""
        while not self.standing:
            if isinstance(self._sender.problem, Refused):
                raise self._sender.problem
            self._sender.attempted.clear()
            await self._sender.attempted.wait()

    # For the client.

    async def start(self) -> None:
        # The first record is already true, so an instance that is down is never listed.
        await self._record.look()
        await self._check_health()
        self._sender.interval = self._record.current.lease.interval_seconds
        self._spawn(self._sender.run())
        self._spawn(self._keep_looking())
        await self._sender.attempted.wait()
        if isinstance(self._sender.problem, Refused):
            raise self._sender.problem

    async def stop(self) -> None:
        await self._sender.settle()
        tasks = self._tasks - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def send_again(self) -> None:
        self._sender.mark_dirty()

    @property
    def _interval(self) -> float:
        return (
            self._sender.interval if self.standing else self._record.current.lease.interval_seconds
        )

    async def _keep_looking(self) -> None:
        due = self._loop.time() + self._interval
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await self._refresh_wanted.wait()
            self._refresh_wanted.clear()
            due = self._loop.time() + self._interval
            await asyncio.gather(self._look_at_record(), self._check_health())

    async def _look_at_record(self) -> None:
        before = self._record.current
        try:
            await self._record.look()
        except Exception as error:
            log.warning("%s keeps its record, as a new look failed: %r", self.name, error)
        if self._record.current != before:
            self._sender.mark_dirty()

    async def _check_health(self) -> None:
        if self._health_check is None:
            return
        timeout = self._check_timeout or self._interval
        try:
            answer = await self._health_check.ask(timeout)
            why = "its health check says so"
        except Exception as error:
            answer = False
            hung = isinstance(error, TimeoutError)
            why = f"its health check took over {timeout:g} s" if hung else repr(error)
        if isinstance(answer, State):
            self._health = answer
        else:
            self._health = State.UP if answer or answer is None else State.DOWN
        self._report(self.state, why)

    def _report(self, state: State, why: str = "the application says so") -> None:
        before, self._reported = self._reported, state
        if state is before:
            return
        level = logging.WARNING if State.DOWN in (before, state) else logging.INFO
        log.log(level, "%s went from %s to %s: %s", self.name, before, state, why)
        self._sender.mark_dirty()
        self._tell(StateChanged(before, state))

    async def _registration(self) -> Registration:
        record = await self._record.complete()
        return record.model_copy(update={"state": self._reported})

    def _on_registered(self, standing: Standing) -> None:
        log.info("%s is registered: %s", self.name, standing.message)
        self._tell(Registered(standing))

    def _tell(self, event: Event) -> None:
        for listener in list(self._listeners):
            self._spawn(self._call(listener, event))

    async def _call(self, listener: Listener, event: Event) -> None:
        try:
            if inspect.isawaitable(result := listener(event)):
                await result
        except Exception:
            log.exception("a listener of %s failed", self.name)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work, name=f"pulsegate {self.name}")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
