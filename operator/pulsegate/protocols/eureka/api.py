"""Eureka's routes."""

import asyncio
from functools import partial

from aiohttp import hdrs, web

from pulsegate.errors import Forbidden, NotFound
from pulsegate.gateway.gateway import Gateway
from pulsegate.protocols.eureka import decode, encode
from pulsegate.protocols.eureka.catalog import Catalog
from pulsegate.protocols.eureka.identity import spellings
from pulsegate.protocols.eureka.shelf import Shelf
from pulsegate.protocols.eureka.status import state_named, with_status
from pulsegate.registry.callers import Caller
from pulsegate.registry.instance import Change, Instance, Key, service_key
from pulsegate.registry.names import object_name
from pulsegate.registry.sharing import Scope
from pulsegate.registry.spec import State
from pulsegate.web.reply import NO_CONTENT, Reply
from pulsegate.web.requests import query_number, read_body
from pulsegate.web.router import Route

ROOT = "[/namespaces/{namespace}]/eureka[/v2]"

OK = Reply()
# Some clients read any body as an instance, fail on it, and then never register again.
NOT_FOUND = Reply(status=404)

Request = web.BaseRequest


class EurekaApi:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._registry = gateway.registry
        # Only what an Eureka client has read: nobody pays for the rest.
        self._catalogs: dict[Scope, Catalog] = {}
        self._encoding = asyncio.Lock()
        self._registry.subscribe(self._follow)

    def routes(self) -> list[Route]:
        # Clients leave a slash in an id unescaped, so an id is all the rest of the path.
        return [
            Route("PUT", ROOT + "/apps/{app}/{id...}", self._put, urgent=True),
            Route("DELETE", ROOT + "/apps/{app}/{id...}", self._delete),
            Route("POST", ROOT + "/apps/{app}", self._register),
            Route("GET", ROOT + "/apps/delta", self._delta),
            Route("GET", ROOT + "/apps", self._everything),
            Route("GET", ROOT + "/apps/{app}", self._application),
            Route("GET", ROOT + "/apps/{app}/{id...}", self._instance),
            Route("GET", ROOT + "/instances/{id...}", self._instance_of_any_app),
            Route("GET", ROOT + "/vips/{vip...}", partial(self._vip, "vips")),
            Route("GET", ROOT + "/svips/{vip...}", partial(self._vip, "svips")),
            *(
                Route(method, ROOT + "/{path...}", self._nothing)
                for method in ("GET", "PUT", "DELETE")
            ),
        ]

    # Reads.

    async def _everything(self, request: Request, namespace: str | None) -> Reply:
        return await self._whole(
            request, self._catalog(await self._admit(request, namespace)).listed
        )

    async def _delta(self, request: Request, namespace: str | None) -> Reply:
        return await self._whole(
            request, self._catalog(await self._admit(request, namespace)).recent
        )

    async def _whole(self, request: Request, shelf: Shelf) -> Reply:
        """Those who ask while a document is being made share the next one."""
        variant, edition = (_format(request), _takes_gzip(request)), shelf.edition()
        if reply := shelf.kept(variant, edition):
            return reply
        async with self._encoding:
            if reply := shelf.kept(variant, edition):
                return reply
            await asyncio.sleep(0)
            for _ in shelf.prepare(variant[0]):
                await asyncio.sleep(0)
            return shelf.document(*variant)

    async def _application(self, request: Request, namespace: str | None, app: str) -> Reply:
        caller = await self._admit(request, namespace)
        if reply := self._catalog(caller).listed.application(service_key(app), _format(request)):
            return reply
        self._gateway.hints.nothing_found(caller.namespace, app)
        return NOT_FOUND

    async def _vip(self, route: str, request: Request, namespace: str | None, vip: str) -> Reply:
        caller = await self._admit(request, namespace)
        catalog = self._catalog(caller)
        if not catalog.has_vip((route, vip)):
            self._gateway.hints.nothing_found(caller.namespace, vip)
        return catalog.vip((route, vip), _format(request))

    async def _instance(
        self, request: Request, namespace: str | None, app: str | None, instance_id: str
    ) -> Reply:
        catalog = self._catalog(await self._admit(request, namespace))
        service, form = app and service_key(app), _format(request)
        candidates = spellings(instance_id, request.rel_url.raw_path)
        replies = (catalog.instance(service, each, form) for each in candidates)
        return next(filter(None, replies), NOT_FOUND)

    async def _instance_of_any_app(
        self, request: Request, namespace: str | None, instance_id: str
    ) -> Reply:
        return await self._instance(request, namespace, None, instance_id)

    # Writes.

    async def _register(self, request: Request, namespace: str | None, app: str) -> Reply:
        caller = await self._admit(request, namespace)
        content_type = request.headers.get("Content-Type", "")
        spec = decode.registration(await read_body(request), content_type, app)
        service, instance_id = service_key(app), spec.instance_id or ""
        known = self._registry.with_id(caller.namespace, service, instance_id)
        key = known.key if known else Key(caller.namespace, object_name(service, instance_id))
        now = encode.milliseconds(self._registry.clock.wall())
        await self._gateway.register(caller, key, spec, now=now)
        return NO_CONTENT

    async def _put(self, request: Request, namespace: str | None, app: str, rest: str) -> Reply:
        beat = not _may_name_operation(rest, request.rel_url.raw_path)
        gateway, caller = self._gateway, await self._admit(request, namespace, beat=beat)
        instance, operation = self._find(request, caller.namespace, app, rest)
        if instance is None:
            return NOT_FOUND
        if operation == "status":
            state = state_named(request.query.get("value", ""))
            await gateway.override(caller, instance, with_status(state, instance.spec.override))
            if state is State.UP:
                # Some clients register as STARTING, and then say UP only by this route.
                await gateway.report(caller, instance, state)
        elif operation == "metadata":
            added = decode.text_map({key: request.query[key] for key in request.query})
            await gateway.add_metadata(caller, instance, added)
        elif not gateway.beat(
            "eureka", caller, instance.key, query_number(request, "lastDirtyTimestamp")
        ):
            return NOT_FOUND
        return OK

    async def _delete(self, request: Request, namespace: str | None, app: str, rest: str) -> Reply:
        gateway, caller = self._gateway, await self._admit(request, namespace)
        instance, operation = self._find(request, caller.namespace, app, rest)
        if instance is None:
            name = object_name(service_key(app), rest)
            await gateway.deregister(caller, Key(caller.namespace, name))
        if instance is None or operation == "metadata":
            return NOT_FOUND
        if operation == "status":
            # It goes back to its own status, whichever one the caller suggests.
            state_named(request.query.get("value", "UNKNOWN"))
            await gateway.override(caller, instance, with_status(State.UP, instance.spec.override))
        else:
            await gateway.deregister(caller, instance.key)
        return OK

    async def _nothing(self, request: Request, namespace: str | None, _path: str) -> Reply:
        await self._admit(request, namespace)
        return NOT_FOUND

    # What routes share.

    async def _admit(
        self, request: Request, namespace: str | None, *, beat: bool = False
    ) -> Caller:
        try:
            return await self._gateway.admit(request, namespace, beat=beat)
        except NotFound as refusal:
            # To an Eureka client a 404 means "register again", and it would show nobody why.
            raise Forbidden(*refusal.args) from None

    def _find(
        self, request: Request, namespace: str, app: str, rest: str
    ) -> tuple[Instance | None, str]:
        """The instance that the rest of a path names, and the operation after its id, if any."""
        service, raw_path = service_key(app), request.rel_url.raw_path
        if _may_name_operation(rest, raw_path):
            owner, _, operation = rest.rpartition("/")
            for text in (owner, owner.rstrip("/")):
                if instance := self._spelt(namespace, service, text, raw_path):
                    return instance, operation
        exact = self._registry.with_id(namespace, service, rest)
        return exact or self._spelt(namespace, service, rest, raw_path), ""

    def _spelt(self, namespace: str, service: str, text: str, raw_path: str) -> Instance | None:
        found = (self._registry.with_id(namespace, service, s) for s in spellings(text, raw_path))
        return next(filter(None, found), None)

    def _catalog(self, caller: Caller) -> Catalog:
        scope = self._gateway.sharing.scope(caller.namespace)
        if (catalog := self._catalogs.get(scope)) is None:
            catalog = Catalog(self._registry, scope)
            if scope.among(self._registry.namespaces):
                self._catalogs[scope] = catalog
        return catalog

    def _follow(self, change: Change) -> None:
        if self._catalogs:
            for scope in self._gateway.sharing.scopes_holding(change.after.key.namespace):
                if catalog := self._catalogs.get(scope):
                    catalog.follow(change)


def _may_name_operation(rest: str, raw_path: str) -> bool:
    return "/" in rest and raw_path.rstrip("/").endswith(("/status", "/metadata"))


def _format(request: Request) -> encode.Format:
    return encode.JSON if "json" in request.headers.get(hdrs.ACCEPT, "").lower() else encode.XML


def _takes_gzip(request: Request) -> bool:
    return "gzip" in request.headers.get(hdrs.ACCEPT_ENCODING, "").lower()
