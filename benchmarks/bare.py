"""What Python can reach: aiohttp on uvloop, answering 200 and doing nothing else."""

import asyncio
import sys
from pathlib import Path

import uvloop
from aiohttp import web


async def main(kind: str, port: int, answer: bytes | None) -> None:
    async def ok(request: web.BaseRequest) -> web.Response:
        if request.body_exists:
            await request.read()
        return web.Response(body=answer)

    runner: web.BaseRunner
    if kind == "application":
        application = web.Application()
        application.router.add_put("/v1/namespaces/{namespace}/instances/{name}/heartbeat", ok)
        runner = web.AppRunner(application, access_log=None)
    else:
        runner = web.ServerRunner(web.Server(ok, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print("listening", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]).read_bytes() or None))
