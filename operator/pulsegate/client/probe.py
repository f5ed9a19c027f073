"""Calls a function of the application's, which may block or hang, without holding up beats."""

import asyncio
import concurrent.futures
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

Look = Callable[[], T | Awaitable[T]]


class Probe(Generic[T]):
    def __init__(self, look: Look[T]) -> None:
        self._look = look
        self._call: concurrent.futures.Future[Any] | None = None

    async def ask(self, timeout: float) -> T:
        try:
            async with asyncio.timeout(timeout):
                answer: Any
                if inspect.iscoroutinefunction(self._look):
                    answer = self._look()
                else:
                    answer = await asyncio.wrap_future(self._in_thread())
                result: T = await answer if inspect.isawaitable(answer) else answer
                return result
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError("it awaited something that was cancelled") from None

    def _in_thread(self) -> concurrent.futures.Future[Any]:
        if self._call and not self._call.done():
            # A thread cannot be stopped, so one that hangs must not be joined by more.
            raise TimeoutError
        call = self._call = concurrent.futures.Future()
        call.set_running_or_notify_cancel()

        def run() -> None:
            try:
                call.set_result(self._look())
            except BaseException as error:
                call.set_exception(error if isinstance(error, Exception) else RuntimeError(error))

        # An executor's thread would keep the program from ending.
        threading.Thread(target=run, name="pulsegate-probe", daemon=True).start()
        return call
