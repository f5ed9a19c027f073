"""The way to one peer. Only the leader sends, so that a peer hears things once and in order."""

import asyncio
import logging
from typing import Any

from pulsegate.gateway.store import PeerStanding
from pulsegate.protocols.eureka.peers.inbox import Inbox
from pulsegate.protocols.eureka.peers.items import MARK, Action, holder
from pulsegate.protocols.eureka.peers.outbox import News, Outbox
from pulsegate.protocols.eureka.remote import Failure, Remote
from pulsegate.replicas.replica import Replica

log = logging.getLogger(__name__)

GATHERING = 0.1
RETRY_PAUSE = 1.0
COPY_RETRY_PAUSE = 5.0
TIMEOUT = 5.0


class Link:
    def __init__(self, url: str, replica: Replica, inbox: Inbox) -> None:
        self._remote = Remote(url, {"DiscoveryIdentity-Name": MARK})
        self._replica = replica
        self._inbox = inbox
        self._outbox = Outbox(replica.ledger)
        self.standing = PeerStanding(self._remote.name, self._outbox)

    async def run(self) -> None:
        async with self._remote, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._copy())
            while True:
                if self._replica.leader and self._outbox:
                    await self._send()
                else:
                    self._outbox.forget_old()
                await asyncio.sleep(
                    0 if self._replica.leader and len(self._outbox) > 100 else GATHERING
                )

    async def _copy(self) -> None:
        while True:
            while not self._replica.leader:
                await asyncio.sleep(GATHERING)
            try:
                records = await self._remote.records()
            except Failure as failure:
                self._note(str(failure))
                await asyncio.sleep(COPY_RETRY_PAUSE)
            else:
                self._note(None)
                await self._inbox.copy_all(self._remote.host, records)
                log.info(
                    "read %d instances from the Eureka peer %s", len(records), self._remote.name
                )
                return

    async def _send(self) -> None:
        if not (batch := self._outbox.take()):
            return None
        try:
            body = {"replicationList": [item for _, item in batch]}
            answer = await self._remote.call("POST", "peerreplication/batch/", body, TIMEOUT)
            results = answer.get("responseList")
            if not isinstance(results, list) or len(results) != len(batch):
                raise Failure("its answer does not fit the batch")
        except Failure as failure:
            self._note(str(failure))
            # What it cannot parse now, it never will.
            for debt, _ in () if failure.status == 400 else batch:
                self._outbox.owe(*debt)
            return await asyncio.sleep(RETRY_PAUSE)
        self._note(None)
        for (debt, item), result in zip(batch, results, strict=True):
            if item["action"] is Action.HEARTBEAT and isinstance(result, dict):
                self._heed(debt.name, result)
        return None

    def _heed(self, name: tuple[str, str], result: dict[str, Any]) -> None:
        ours, theirs = holder(self._replica.registry, *name), result.get("responseEntity")
        if ours is None or ours.peer:
            return
        if result.get("statusCode") == 404:
            self._outbox.owe(name, News.RECORD)
        elif result.get("statusCode") == 409 and isinstance(theirs, dict):
            adopted = self._inbox.adopt(self._remote.host, ours, theirs)
            if not adopted:
                # Its record is of a process that had this id before, and a clock that was ahead.
                self._outbox.owe(name, News.SUCCESSION)

    def _note(self, problem: str | None) -> None:
        if problem and not self.standing.problem:
            log.warning("cannot replicate with the Eureka peer %s: %s", self._remote.name, problem)
        elif self.standing.problem and not problem:
            log.info("the Eureka peer %s is back", self._remote.name)
        self.standing.problem = problem
