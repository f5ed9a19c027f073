"""Python ends on SIGTERM without running any clean-up. This runs ours first."""

import asyncio
import concurrent.futures
import os
import signal
import threading
from collections.abc import Callable, Coroutine
from typing import Any

Farewell = Callable[[], Coroutine[Any, Any, None]]

PATIENCE = 5.0

farewells: dict[Farewell, asyncio.AbstractEventLoop] = {}
# A forked worker has none of its parent's loops, and must not speak for its instances.
os.register_at_fork(after_in_child=farewells.clear)


def install() -> None:
    """A program with a handler of its own is left alone: it ends in order, and closes us."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def _on_sigterm(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    said = [asyncio.run_coroutine_threadsafe(say(), loop) for say, loop in list(farewells.items())]

    def end() -> None:
        concurrent.futures.wait(said, PATIENCE)
        signal.raise_signal(signal.SIGTERM)
        os._exit(128 + signal.SIGTERM)  # A container's first process cannot be killed that way.

    # The loop that must do the work may be this very thread's.
    threading.Thread(target=end).start()
