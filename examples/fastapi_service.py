"""A service that registers itself, and finds the one that it calls.

PULSEGATE_SERVER=http://localhost:8761 PULSEGATE_NAMESPACE=shop uvicorn fastapi_service:app
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException

from pulsegate.client import Client, NoInstance

PORT = int(os.environ.get("UVICORN_PORT", 8000))
NAME = f"checkout-{socket.gethostname().lower()}-{PORT}"


async def accepts_connections() -> None:
    """uvicorn listens only after the start-up, so callers must not be sent here before that."""
    _, writer = await asyncio.open_connection("127.0.0.1", PORT)
    writer.close()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with Client() as client:
        app.state.orders = await client.view("orders")
        await client.add(NAME, "checkout", port=PORT, health_check=accepts_connections)
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/orders-url")
async def orders_url() -> str:
    try:
        orders = app.state.orders.pick()
    except NoInstance as error:
        raise HTTPException(503, str(error)) from None
    return f"http://{orders.address}:{orders.port}"
