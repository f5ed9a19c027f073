"""What Python can reach: aiohttp on uvloop, answering 200 to a heartbeat and doing nothing else."""

import asyncio
import sys

import uvloop
from aiohttp import web


async def ok(_: web.BaseRequest) -> web.Response:
    return web.Response()


async def main(kind: str, port: int) -> None:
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
    uvloop.run(main(sys.argv[1], int(sys.argv[2])))
