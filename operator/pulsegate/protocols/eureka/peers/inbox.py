"""What peers tell us. It is answered from memory, as Spring waits only 200 ms."""

import asyncio
import logging
import re
from typing import Annotated, Any

from aiohttp import web
from cachetools import TTLCache
from pydantic import ConfigDict, Field

from pulsegate.errors import Forbidden, Refusal, TooLarge
from pulsegate.gateway.access.door import Door
from pulsegate.gateway.gateway import Gateway
from pulsegate.protocols.eureka import decode, encode
from pulsegate.protocols.eureka.api import ROOT
from pulsegate.protocols.eureka.peers.items import MARK, Action, holder, record, revision_of
from pulsegate.protocols.eureka.status import STATES, override_of, state_named, with_status
from pulsegate.registry.callers import Caller
from pulsegate.registry.fields import Model
from pulsegate.registry.instance import ALIVE, Instance, Key, service_key
from pulsegate.registry.limits import LARGEST_RECORD
from pulsegate.registry.names import object_name
from pulsegate.registry.problems import understood
from pulsegate.registry.spec import InstanceSpec, State
from pulsegate.replicas.messages import Command, Verb
from pulsegate.replicas.replica import Replica
from pulsegate.web.reply import Reply, json_reply
from pulsegate.web.requests import read_body
from pulsegate.web.router import Route

log = logging.getLogger(__name__)

# Eureka sends 250 items at most.
MOST_ITEMS = 1000
LARGEST_BATCH = 16 * 1024 * 1024
AT_A_TIME = 25

_PLAIN_HOST = re.compile("[-.:\\w]{1,253}", re.ASCII)

Json = dict[str, Any]


class Item(Model):
    model_config = ConfigDict(extra="ignore")

    action: Action
    app_name: str = Field(max_length=512)
    id: str = Field(max_length=1024)
    last_dirty_timestamp: int | None = None
    status: str = ""
    overridden_status: str = ""
    instance_info: Json = Field(default_factory=dict)


class Batch(Model):
    replication_list: Annotated[list[Any], Field(max_length=MOST_ITEMS)]


class Inbox:
    def __init__(self, gateway: Gateway, door: Door, replica: Replica, home: str) -> None:
        self._gateway = gateway
        self._door = door
        self._replica = replica
        self._registry = replica.registry
        self._home = home
        self._complaints: TTLCache[str, bool] = TTLCache(100, 600)
        # Copies whose last beat spoke of another override than they have.
        self._disputed: TTLCache[Key, tuple[Instance, str]] = TTLCache(10_000, 3600)

    def routes(self) -> list[Route]:
        return [
            Route("POST", ROOT + "/peerreplication/batch", self._batch, urgent=True),
            Route("GET", ROOT + "/peerreplication/copies", self._copies),
        ]

    async def copy_all(self, peer: str, records: list[Json]) -> None:
        """A peer's list lags, so it adds only those that we have never heard of."""
        for number, sent in enumerate(records):
            if number % AT_A_TIME == 0:
                await asyncio.sleep(0)
            try:
                spec = _spec(sent, str(sent.get("app")), peer)
            except Refusal as refusal:
                self._complain(peer, refusal)
                continue
            name = service_key(spec.service), spec.instance_id or ""
            known = (
                holder(self._registry, *name) or self._key(*name) in self._replica.ledger.removals
            )
            if not known and sent.get("sid") != MARK:
                self._tell(peer, Command(Verb.REGISTER, self._key(*name), spec))

    def adopt(self, peer: str, ours: Instance, sent: Json) -> bool:
        """Take a peer's newer record of an instance that beats to us, if it is of that process."""
        try:
            spec = _spec(sent, ours.spec.service, None)
        except Refusal:
            return False
        same = all(
            getattr(spec, name) == getattr(ours.spec, name)
            for name in ("instance_id", "address", "ports")
        )
        if same and ours.spec.eureka and sent.get("sid") != MARK:
            spec = spec.model_copy(update={"pod_ref": ours.spec.pod_ref})
            self._tell(peer, Command(Verb.REGISTER, ours.key, spec))
            return True
        return False

    async def _copies(self, request: web.BaseRequest, namespace: str | None) -> Reply:
        caller = await self._gateway.admit(request, namespace)
        scope = self._gateway.sharing.scope(caller.namespace)
        copies = [
            {"app": each.service.upper(), "id": each.id, "peer": each.peer}
            for name in scope.among(self._registry.namespaces)
            for each in self._registry.of_namespace(name)
            if each.peer and each.phase in ALIVE
        ]
        return json_reply({"copies": copies})

    async def _batch(self, request: web.BaseRequest, _namespace: str | None) -> Reply:
        caller = await self._door.admit_peer(request, self._home)
        if request.headers.get("DiscoveryIdentity-Name") == MARK:
            raise Forbidden("--eureka-peer names Eureka servers, and this is pulsegate")
        given = request.headers.get("DiscoveryIdentity-Id", "")
        peer = given if _PLAIN_HOST.fullmatch(given) else request.remote or "unknown"
        body = await read_body(request, LARGEST_BATCH)
        answers = []
        for number, item in enumerate(understood(Batch.model_validate_json, body).replication_list):
            if number % AT_A_TIME == 0:
                await asyncio.sleep(0)
            try:
                answers.append(self._take(caller, peer, understood(Item.model_validate, item)))
            except Refusal as refusal:
                self._complain(peer, refusal)
                answers.append({"statusCode": refusal.status})
        return json_reply({"responseList": answers})

    def _take(self, caller: Caller, peer: str, item: Item) -> Json:
        service = service_key(item.app_name)
        known = holder(self._registry, service, item.id)
        # A follower may have yet to see what came earlier in this very batch.
        key = known.key if known else self._key(service, item.id)
        match item.action:
            case Action.HEARTBEAT:
                return self._beat(caller, peer, known, item) if known else {"statusCode": 404}
            case Action.REGISTER:
                self._register(peer, _spec(item.instance_info, item.app_name, peer))
                return {"statusCode": 200}
            case Action.CANCEL:
                self._tell(peer, Command(Verb.DEREGISTER, key))
            case Action.STATUS_UPDATE:
                self._override(peer, key, state := state_named(item.status))
                if state is State.UP and known and known.state is not State.UP:
                    self._tell(peer, Command(Verb.REPORT, key, state=state))
            case Action.DELETE_STATUS_OVERRIDE:
                self._override(peer, key, State.UP)
        return {"statusCode": 200 if known else 404}

    def _register(self, peer: str, spec: InstanceSpec) -> None:
        name = service_key(spec.service), spec.instance_id or ""
        key, known = self._key(*name), holder(self._registry, *name)
        if known and known.declared:
            key = known.key
        is_copy = known and known.peer and known.key == key and not known.spec.pod_ref
        alive = known and known.phase in ALIVE
        if known and alive and not is_copy and (spec.revision or 0) <= revision_of(known):
            # This is how Eureka passes on an update of metadata.
            added = dict(spec.metadata.items() - encode.metadata(known).items())
            if added and spec.revision == revision_of(known):
                self._tell(peer, Command(Verb.ADD_METADATA, known.key, metadata=added))
        else:
            self._tell(peer, Command(Verb.REGISTER, key, spec))

    def _beat(self, caller: Caller, peer: str, known: Instance, item: Item) -> Json:
        ours = revision_of(known)
        theirs = item.last_dirty_timestamp or ours
        if not (known.peer or known.phase in ALIVE):
            return {"statusCode": 404}
        if theirs < ours and not known.peer:
            # It is from before the instance came to us.
            return {"statusCode": 409, "responseEntity": record(self._registry, known)}
        if known.peer:
            if not self._registry.beat(known.key, None, caller):
                return {"statusCode": 404}
            self._settle_override(peer, known, item.overridden_status)
        elif theirs == ours:
            # It has gone back to Eureka, without a restart.
            self._tell(peer, Command(Verb.REGISTER, known.key, known.as_said(peer=peer)))
        self._gateway.beats["eureka-peer"] += 1
        if theirs < ours:
            return {"statusCode": 409, "responseEntity": record(self._registry, known)}
        return {"statusCode": 200 if theirs == ours else 404}

    def _settle_override(self, peer: str, copy: Instance, word: str) -> None:
        """Eureka gives up on an update after 30 s. One beat may have crossed one, but not two."""
        word = word if word in STATES and word != "UP" else "UNKNOWN"
        if word == override_of(copy) or copy.declared:
            self._disputed.pop(copy.key, None)
        elif self._disputed.pop(copy.key, None) == (copy, word):
            self._override(peer, copy.key, State.UP if word == "UNKNOWN" else STATES[word])
        else:
            self._disputed[copy.key] = (copy, word)

    def _override(self, peer: str, key: Key, state: State) -> None:
        known = self._registry.get(key)
        if known and known.declared:
            # Only its manifest holds an override.
            self._tell(peer, Command(Verb.REPORT, key, state=state))
        else:
            wanted = with_status(state, known.spec.override if known else None)
            self._tell(peer, Command(Verb.OVERRIDE, key, override=wanted))

    def _key(self, service: str, instance_id: str) -> Key:
        return Key(self._home, object_name(service, instance_id))

    def _tell(self, peer: str, command: Command) -> None:
        command.from_peer = True
        self._replica.submit(command, lambda refusal: self._complain(peer, refusal))

    def _complain(self, peer: str, refusal: Refusal | None) -> None:
        """Eureka logs next to nothing of a refusal."""
        complaint = f"did not take an item from the Eureka peer {peer}: {str(refusal)[:600]!r}"
        room = len(self._complaints) < self._complaints.maxsize
        if refusal and room and complaint not in self._complaints:
            self._complaints[complaint] = True
            log.warning("%s", complaint)


def _spec(sent: Json, app: str, peer: str | None) -> InstanceSpec:
    """Unlike a client, a peer speaks for an override, and shows it in the status too."""
    if sent.get("sid") == MARK:
        sent = sent | {"sid": None}
    spec = decode.spec(sent, app)
    changes: dict[str, object] = {"peer": peer}
    word = sent.get("overriddenStatus") or sent.get("overriddenstatus")
    if (state := STATES.get(str(word))) not in (None, State.UNKNOWN) and state:
        changes["override"] = with_status(state, None)
        changes["state"] = State.UP if spec.state is state else spec.state
    if spec.size > LARGEST_RECORD:
        raise TooLarge(f"a record of {app} is larger than {LARGEST_RECORD // 1024} KiB")
    return spec.model_copy(update=changes)
