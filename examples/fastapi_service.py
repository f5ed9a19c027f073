"""A service that registers itself, and finds the one that it calls.

pip install fastapi uvicorn
export PULSEGATE_SERVER=http://localhost:8761 PULSEGATE_NAMESPACE=shop
UVICORN_HOST=0.0.0.0 UVICORN_PORT=8000 uvicorn fastapi_service:app
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI, HTTPException

from pulsegate.client import Client, Instance, NoInstance, State

PORT = int(os.environ.get("UVICORN_PORT", 8000))
NAME = f"checkout-{socket.gethostname().lower()}-{PORT}"


async def go_up_once_listening(instance: Instance) -> None:
    """uvicorn listens only after the start-up, so callers must not be sent here before that."""
    while instance.state is State.STARTING:
        await asyncio.sleep(0.1)
        with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
            instance.set_state(State.UP)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with Client() as client:
        app.state.orders = await client.view("orders")
        instance = await client.add(NAME, "checkout", port=PORT, state=State.STARTING)
        going_up = asyncio.create_task(go_up_once_listening(instance))
        yield
        going_up.cancel()


app = FastAPI(lifespan=lifespan)


@app.get("/orders-url")
async def orders_url() -> str:
    try:
        orders = app.state.orders.pick()
    except NoInstance as error:
        raise HTTPException(503, str(error)) from None
    return f"http://{orders.address}:{orders.port}"
