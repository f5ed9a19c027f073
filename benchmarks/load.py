"""Server CPU per request under wrk, in interleaved rounds, as a machine's speed drifts."""

import asyncio
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from sandbox.process import Process

CONNECTIONS = 16
ROUNDS = 5
ROUND_SECONDS = 2

# wrk cycles through the requests in a file, in which a NUL ends each.
_SCRIPT = """
local requests, at = {}, 0
function init(args)
  for request in io.open(args[1], "rb"):read("*a"):gmatch("(%Z+)") do
    requests[#requests + 1] = request
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
"""


def request(method: str, path: str, headers: dict[str, str] | None = None, body: str = "") -> str:
    fields = {"Host": "127.0.0.1", "Content-Length": len(body.encode()), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n{body}"


class Contender(NamedTuple):
    server: Process
    port: int
    requests: Sequence[str]

    async def microseconds(self, seconds: int = ROUND_SECONDS) -> float:
        with tempfile.TemporaryDirectory() as folder:
            script, requests = Path(folder, "cycle.lua"), Path(folder, "requests")
            script.write_text(_SCRIPT)
            requests.write_bytes("\0".join(self.requests).encode())
            before = self.server.cpu_seconds
            wrk = await asyncio.create_subprocess_exec(
                *("wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}", "--timeout=30", "-s", script),
                *(f"http://127.0.0.1:{self.port}", "--", requests),
                stdout=asyncio.subprocess.PIPE,
            )
            report = (await wrk.communicate())[0].decode()
        done = re.search(r"(\d+) requests in", report)
        if not done or "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(f"not every request succeeded:\n{report}")
        return (self.server.cpu_seconds - before) / int(done[1]) * 1e6


async def compare(contenders: dict[str, Contender], warm_seconds: int = 1) -> dict[str, float]:
    """The median of each contender's rounds, in microseconds of CPU per request."""
    for contender in contenders.values():
        await contender.microseconds(warm_seconds)
    rounds = [[await each.microseconds() for each in contenders.values()] for _ in range(ROUNDS)]
    return dict(zip(contenders, map(median, zip(*rounds, strict=True)), strict=True))
