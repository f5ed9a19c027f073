"""Carries messages between replicas: one WebSocket for each direction, and every frame signed.

The secret itself is never sent, since a dead leader's address may pass to any other pod.
"""

import asyncio
import contextlib
import hmac
import logging
import secrets
from collections import deque
from collections.abc import Callable

import aiohttp
from aiohttp import web
from cachetools import TTLCache
from pydantic import ValidationError

from pulsegate.errors import Forbidden, Unavailable
from pulsegate.links.signing import ONLY_FOR_REPLICAS, key_for, opened, signed
from pulsegate.registry.problems import explain
from pulsegate.replicas.messages import Message
from pulsegate.replicas.replica import Replica
from pulsegate.replicas.timing import CUT_OFF, HOLD, RESEND
from pulsegate.replicas.wire import decode, encode
from pulsegate.web.router import Route

log = logging.getLogger(__name__)

PATH = "/peers"
CHALLENGE, PROOF, SENDER = "Pulsegate-Challenge", "Pulsegate-Proof", "Pulsegate-Sender"
LARGEST_MESSAGE = 256 * 1024 * 1024
IDLE_LINK_CLOSED_AFTER = 10.0
# A message is worth little once a later one has been sent.
MOST_QUEUED = 4


class Outbox:
    def __init__(self) -> None:
        self.messages = deque[Message](maxlen=MOST_QUEUED)
        self.filled = asyncio.Event()


class Links:
    def __init__(self, replica: Replica, secret: Callable[[], bytes | None]) -> None:
        self._replica = replica
        self._secret = secret
        self._outboxes: dict[str, Outbox] = {}
        self._woken = asyncio.Event()
        self._complaints: TTLCache[str, bool] = TTLCache(100, 60)
        replica.wake = self._woken.set

    def routes(self) -> list[Route]:
        return [Route("GET", PATH, self._accept, urgent=True)]

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as tasks:
            while True:
                self._woken.clear()
                for (_, url), message in self._replica.poll():
                    if not (url and self._replica.me.url):
                        self._complain("replicas cannot follow each other without --advertise")
                        continue
                    if url not in self._outboxes:
                        self._outboxes[url] = Outbox()
                        tasks.create_task(self._deliver(session, url))
                    self._outboxes[url].messages.append(message)
                    self._outboxes[url].filled.set()
                alone = self._replica.leader and not self._replica.leader.followers
                timer = loop.call_later(RESEND if alone else HOLD / 2, self._woken.set)
                await self._woken.wait()
                timer.cancel()

    async def _deliver(self, session: aiohttp.ClientSession, url: str) -> None:
        """Until the link breaks or falls idle. The next message opens another."""
        try:
            async with asyncio.timeout(CUT_OFF):
                link, key = await self._dial(session, url)
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(self._send(link, key, self._outboxes[url]))
                # This answers pings, and ends when they are not answered.
                await link.receive()
                sending.cancel()
        except* (aiohttp.ClientError, OSError, Forbidden) as errors:
            cause = str(errors.exceptions[0]) or "no answer"
            self._complain(f"cannot reach the replica at {url}: {cause}")
            await asyncio.sleep(RESEND / 2)
        finally:
            del self._outboxes[url]

    async def _dial(
        self, session: aiohttp.ClientSession, url: str
    ) -> tuple[aiohttp.ClientWebSocketResponse[bool], bytes]:
        ours = secrets.token_hex(16)
        headers = {CHALLENGE: ours, PROOF: self._key(ours, url).hex(), SENDER: self._replica.me.url}
        # No certificate names a pod's address. The secret is what shows who answers.
        link = await session.ws_connect(url + PATH, headers=headers, heartbeat=CUT_OFF, ssl=False)
        theirs = (await link.receive()).data
        # Nothing is sent to one who has not shown that it knows the secret too.
        if not isinstance(theirs, bytes) or opened(self._key(ours, "answer"), theirs) is None:
            await link.close()
            raise Forbidden("it does not know the peer secret")
        return link, self._key(ours, theirs.hex())

    async def _send(
        self, link: aiohttp.ClientWebSocketResponse[bool], key: bytes, outbox: Outbox
    ) -> None:
        with contextlib.suppress(TimeoutError):
            while True:
                outbox.filled.clear()
                while outbox.messages:
                    await link.send_bytes(signed(key, encode(outbox.messages.popleft())))
                async with asyncio.timeout(IDLE_LINK_CLOSED_AFTER):
                    await outbox.filled.wait()
        await link.close()

    async def _accept(self, request: web.BaseRequest) -> web.StreamResponse:
        theirs, proof = request.headers.get(CHALLENGE, ""), request.headers.get(PROOF, "")
        # It names our address, so it is no use to whoever has been dialled by mistake.
        expected = self._key(theirs, self._replica.me.url) if theirs.isalnum() else b""
        if not (expected and proof.isascii() and hmac.compare_digest(proof, expected.hex())):
            raise Forbidden(ONLY_FOR_REPLICAS)
        link = web.WebSocketResponse(max_msg_size=LARGEST_MESSAGE, heartbeat=2 * CUT_OFF)
        try:
            await link.prepare(request)
        except ConnectionError:
            raise Unavailable("the replica has hung up") from None
        with contextlib.suppress(ConnectionError):
            ours = signed(self._key(theirs, "answer"), secrets.token_bytes(16))
            await link.send_bytes(ours)
            secret, key = self._secret(), self._key(theirs, ours.hex())
            async for frame in link:
                if not isinstance(frame.data, bytes) or not (text := opened(key, frame.data)):
                    break
                if self._secret() != secret:
                    break
                self._receive(text)
        return link

    def _receive(self, text: bytes) -> None:
        try:
            message = decode(text)
        except ValidationError as error:
            self._complain(f"cannot read another replica's message: {explain(error)}")
        else:
            if message:
                self._replica.receive(message)

    def _key(self, *purpose: str) -> bytes:
        return key_for(self._secret(), *purpose)

    def _complain(self, complaint: str) -> None:
        if complaint not in self._complaints:
            self._complaints[complaint] = True
            log.warning("%s", complaint)
