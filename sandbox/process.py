"""Background programs, and waiting for things."""

import asyncio
import contextlib
import inspect
import itertools
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

# A port is bound some time after it is chosen. So each of pytest's workers has ports of its own,
# and goes through them in order.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = range(20_000 + _WORKER % 8, 30_000, 8)
_turn = itertools.count(secrets.randbelow(len(_PORTS)))


def free_port(*offsets: int) -> int:
    """A port below the range that outgoing connections take theirs from.

    Those that lie `offsets` above it are free too.
    """
    while True:
        port = _PORTS[next(_turn) % len(_PORTS)]
        with contextlib.suppress(OSError):
            for offset in (0, *offsets):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port + offset))
            return port


async def until(check: Callable[[], object], timeout: float = 60) -> Any:
    """Ask until the answer is true, and return it."""
    deadline = time.monotonic() + timeout
    while True:
        result = check()
        answer = await result if inspect.isawaitable(result) else result
        if answer:
            return answer
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {answer!r} after {timeout:g} s")
        await asyncio.sleep(0.05)


class Process:
    """A program with its output in a file. It can be stopped and started again."""

    def __init__(
        self, command: Sequence[str | Path], log_file: Path, env: dict[str, str] | None = None
    ) -> None:
        self._command = command
        self._log_file = log_file
        self._env = os.environ | (env or {})
        self.start()

    def start(self) -> None:
        with self._log_file.open("ab") as log:
            # In a session of its own, Ctrl-C reaches only us, and we stop things in order.
            self.popen = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._env,
                start_new_session=True,
            )

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        if self.popen.poll() is None:
            # Nothing can pass a SIGKILL on, so a wrapper's children get their own.
            children = psutil.Process(self.popen.pid).children(recursive=True)
            self.popen.send_signal(how)
            for child in children if how is signal.SIGKILL else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        return self.popen.wait(timeout=60)

    def freeze(self) -> None:
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.popen.send_signal(signal.SIGCONT)

    def check_running(self) -> None:
        if self.popen.poll() is not None:
            raise RuntimeError(f"{self._command[0]} exited:\n{self.log[-3000:]}")

    @property
    def log(self) -> str:
        return self._log_file.read_text()

    @property
    def cpu_seconds(self) -> float:
        times = psutil.Process(self.popen.pid).cpu_times()
        return times.user + times.system

    @property
    def megabytes(self) -> float:
        return float(psutil.Process(self.popen.pid).memory_info().rss) / 1e6
