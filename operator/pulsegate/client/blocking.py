"""The client, for programs that do not run on asyncio, such as those on Django or Flask."""

import asyncio
import atexit
import logging
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar, Unpack

from pulsegate.client import sigterm
from pulsegate.client.client import Client, Login, Options
from pulsegate.client.instance import Instance
from pulsegate.client.view import View

log = logging.getLogger("pulsegate.client")

T = TypeVar("T")


class BlockingClient:
    """A `Client` on a thread of its own. It closes itself when the program ends."""

    def __init__(self, server: str | Sequence[str] | None = None, **login: Unpack[Login]) -> None:
        self._client = Client(server, **login)
        self._process = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="pulsegate", daemon=True
        )
        self._thread.start()
        self._wait(self._client.__aenter__())
        sigterm.install()
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            log.warning("SIGTERM will not deregister: make the BlockingClient in the main thread")
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, name: str, service: str, **options: Unpack[Options]) -> Instance:
        return self._wait(self._client.add(name, service, **options))

    def remove(self, name: str) -> None:
        self._wait(self._client.remove(name))

    def view(self, service: str) -> View:
        return self._wait(self._client.view(service))

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._loop.is_closed() or os.getpid() != self._process:
            return
        self._loop.set_default_executor(_Inline())
        self._wait(self._client.__aexit__())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if os.getpid() != self._process:
            work.close()
            raise RuntimeError("a BlockingClient does not survive a fork: make one in each worker")
        if threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("a listener runs on the client's thread, so it cannot wait for it")
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


class _Inline(ThreadPoolExecutor):
    """At exit, executors take no more work, and a deregistration may need a name look-up."""

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = Future[T]()
        future.set_result(work(*args, **kwargs))
        return future
