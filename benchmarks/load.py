"""Server CPU per request under wrk, in interleaved rounds, as a machine's speed drifts."""

import asyncio
import contextlib
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from sandbox.cluster import Cluster
from sandbox.process import Process, free_port, until

ROUND_SECONDS = 2
FEWEST_REQUESTS = 8

# In a request, this becomes a number of as many digits that rises with each request.
SERIAL = "SERIAL-NUMBER-16"

# wrk cycles through the requests in a file, in which a NUL ends each.
_SCRIPT = """
local requests, at, serial = {}, 0, os.time() * 1e6
function init(args)
  for request in io.open(args[1], "rb"):read("*a"):gmatch("(%Z+)") do
    requests[#requests + 1] = request
  end
  -- wrk asks for one that it never sends.
  at = #requests - 1
end
function request()
  at = at % #requests + 1
  serial = serial + 1
  return (requests[at]:gsub("SERIAL%-NUMBER%-16", string.format("%.0f", serial)))
end
"""


def request(method: str, path: str, headers: dict[str, str] | None = None, body: str = "") -> str:
    fields = {"Host": "127.0.0.1", "Content-Length": len(body.encode()), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n{body}"


async def wrk(
    url: str, requests: Sequence[str], connections: int, seconds: int, pause: float = 0
) -> tuple[int, int]:
    """How many were answered, and how many of those refused. Each connection pauses between two."""
    with tempfile.TemporaryDirectory() as folder:
        script, listed = Path(folder, "cycle.lua"), Path(folder, "requests")
        script.write_text(
            _SCRIPT + (f"function delay() return {pause * 1000} end" if pause else "")
        )
        listed.write_bytes("\0".join(requests).encode())
        flags = ("-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30", "-s", script)
        process = await asyncio.create_subprocess_exec(
            "wrk", *flags, url, "--", listed, stdout=asyncio.subprocess.PIPE
        )
        try:
            report = (await process.communicate())[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
    done, refused = re.search(r"(\d+) requests in", report), re.search(r"responses: (\d+)", report)
    if not done or "Socket errors" in report:
        raise RuntimeError(f"not every request was answered:\n{report}")
    return int(done[1]), int(refused[1]) if refused else 0


class Contender(NamedTuple):
    server: Process
    port: int
    requests: Sequence[str]
    connections: int = 16
    warm_seconds: int = 1
    scheme: str = "http"

    async def microseconds(self, seconds: int = ROUND_SECONDS) -> float:
        before, url = self.server.cpu_seconds, f"{self.scheme}://127.0.0.1:{self.port}"
        done = 0
        while done < FEWEST_REQUESTS:
            more, refused = await wrk(url, self.requests, self.connections, seconds)
            if refused:
                raise RuntimeError(f"{refused} of {more} were refused, such as {self.requests[0]}")
            done += more
        return (self.server.cpu_seconds - before) / done * 1e6


async def compare(
    contenders: dict[str, Contender], rounds: int = 5, seconds: int = ROUND_SECONDS
) -> dict[str, float]:
    """The median of each contender's rounds, in microseconds of CPU per request."""
    for contender in contenders.values():
        await contender.microseconds(contender.warm_seconds)
    costs = [
        [await each.microseconds(seconds) for each in contenders.values()] for _ in range(rounds)
    ]
    return dict(zip(contenders, map(median, zip(*costs, strict=True)), strict=True))


async def bare(
    cluster: Cluster, kind: str, stack: contextlib.ExitStack, answer: bytes = b""
) -> tuple[Process, int]:
    port = free_port()
    (answer_file := cluster.folder / f"answer-{port}").write_bytes(answer)
    command = [sys.executable, "-m", "benchmarks.bare", kind, str(port), str(answer_file)]
    server = Process(command, cluster.folder / f"bare-{port}.log")
    stack.callback(server.stop)
    await until(lambda: "listening" in server.log)
    return server, port
