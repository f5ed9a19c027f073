"""The HTTP routes for instances."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import orjson

from pulsegate.errors import Conflict, Invalid, NotFound, TooLarge
from pulsegate.protocols.nacos import records
from pulsegate.protocols.nacos.calls import Action, Call, wrapped
from pulsegate.protocols.nacos.listings import Query
from pulsegate.protocols.nacos.naming import Naming
from pulsegate.protocols.nacos.records import Json, flag
from pulsegate.registry.instance import Instance
from pulsegate.registry.problems import understood
from pulsegate.registry.sharing import alone
from pulsegate.registry.spec import DEFAULT_INTERVAL, Override, State
from pulsegate.web.reply import JSON, Reply, json_reply

RENEWED, UNKNOWN = 10200, 20404
# It shares an object with a record that may fill most of what etcd stores.
LARGEST_OVERRIDE = 32 * 1024

_LIST_FORMS: dict[int, Callable[[bytes, bytes], Reply]] = {
    1: lambda info, hosts: Reply(info, JSON),
    2: lambda info, hosts: wrapped(orjson.Fragment(info)),
    3: lambda info, hosts: wrapped(orjson.Fragment(hosts)),
}


class InstanceRoutes:
    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._gateway = naming.gateway

    def actions(self) -> list[tuple[str, str, Action]]:
        """For v1 and v2."""
        return [
            ("PUT", "/instance/beat", self._beat),
            ("GET", "/instance/list", self._list),
            ("POST", "/instance", self._register),
            ("DELETE", "/instance", self._deregister),
            ("GET", "/instance", self._detail),
            ("PUT", "/instance", self._update),
            ("PATCH", "/instance", self._patch),
            ("PUT", "/instance/metadata/batch", partial(self._batch, adding=True)),
            ("DELETE", "/instance/metadata/batch", partial(self._batch, adding=False)),
            ("PUT", "/health[/instance]", self._set_health),
        ]

    def client_actions(self) -> list[tuple[str, str, Action]]:
        """For v3."""
        return [
            ("POST", "/instance", self._register_or_beat),
            ("DELETE", "/instance", self._deregister),
            ("GET", "/instance/list", self._list),
        ]

    # What clients do.

    async def _beat(self, call: Call) -> Reply:
        sent: Json = call.params
        if full := call.params.get("beat"):
            beat = _json(full, "beat", dict)
            sent = sent | beat | {"clusterName": beat.get("cluster") or sent.get("clusterName")}
        instance = self._renew(call, sent)
        if instance is None and full:
            # Some clients never register again, and rely on this. A light beat lacks the metadata.
            spec = records.spec_of(call.service, sent)
            instance = await self._naming.register(call.caller, call.service, sent, spec)
        if instance and instance.spec.state is State.DOWN and not instance.persistent:
            # To Nacos, `healthy` is only where an instance starts from.
            await self._gateway.report(call.caller, instance, State.UP)
        return _beat_reply(RENEWED, instance.terms.interval) if instance else _beat_reply(UNKNOWN)

    def _renew(self, call: Call, sent: Json) -> Instance | None:
        known = self._naming.registered(call.caller, call.service, sent)
        return self._gateway.beat("nacos", call.caller, known.key) if known else None

    async def _register_or_beat(self, call: Call) -> Reply:
        if not flag(call.params.get("heartBeat"), False):
            return await self._register(call)
        known = self._renew(call, call.params)
        return call.answer() if known else wrapped(None, 21003, "instance not found")

    async def _register(self, call: Call) -> Reply:
        sent = _instance(call)
        if flag(sent.get("ephemeral"), True):
            spec = records.spec_of(call.service, sent)
            await self._naming.register(call.caller, call.service, sent, spec)
        else:
            await self._naming.register_persistent(call.caller, call.service, sent)
        return call.answer()

    async def _deregister(self, call: Call) -> Reply:
        known = self._naming.registered(call.caller, call.service, call.params)
        if not (known and known.persistent and flag(call.params.get("ephemeral"), True)):
            await self._naming.deregister(call.caller, call.service, call.params)
        return call.answer()

    async def _list(self, call: Call) -> Reply:
        get = call.params.get
        clusters = get("clusters" if call.version == 1 else "clusterName", "")
        query = Query.checked(
            call.caller.namespace, call.service, clusters, flag(get("healthyOnly"), False)
        )
        return self._naming.listings.answer(query, _LIST_FORMS[call.version], grouped=True)

    async def _detail(self, call: Call) -> Reply:
        record = records.record(self._find(call, call.params, own=False))
        return call.answer(record | {"service": record["serviceName"]})

    # What administrators do. Each of these is an override.

    async def _update(self, call: Call) -> Reply:
        sent = _instance(call)
        await self._override(
            call,
            self._find(call, sent),
            out_of_service=not flag(sent.get("enabled"), True),
            weight=sent.get("weight") or 1,
            metadata=sent["metadata"],
        )
        return call.answer()

    async def _patch(self, call: Call) -> Reply:
        sent, fields = _instance(call), {}
        for name in ("weight", "metadata"):
            if call.params.get(name):
                fields[name] = sent[name]
        if sent["enabled"]:
            fields["out_of_service"] = not flag(sent["enabled"], True)
        await self._override(call, self._find(call, sent), **fields)
        return call._replace(version=1).answer()

    async def _batch(self, call: Call, *, adding: bool) -> Reply:
        named = _json(call.params.get("instances") or "[]", "instances", list)
        if not all(isinstance(each, dict) for each in named):
            raise Invalid("instances: must be a JSON array of objects")
        wanted, metadata = {records.endpoint(each) for each in named}, call.metadata()
        updated = []
        for instance in self._own_instances(call):
            if not wanted or _endpoint(instance) in wanted:
                old = (instance.spec.override or Override()).metadata
                new = (
                    old | metadata
                    if adding
                    else {k: v for k, v in old.items() if k not in metadata}
                )
                await self._override(call, instance, metadata=new)
                kind = "persist" if instance.persistent else "ephemeral"
                host, port = _endpoint(instance)
                updated.append(f"{host}:{port}:unknown:{records.cluster_of(instance)}:{kind}")
        return call.answer({"updated": updated})

    async def _set_health(self, call: Call) -> Reply:
        instance, word = (
            self._find(call, call.params),
            call.params.get("healthy") or call.params.get("valid"),
        )
        if not word:
            raise Invalid("healthy: is required")
        call.caller.check_may_change(instance)
        if not instance.persistent or instance.probed:
            raise Conflict(
                "health is set by hand only for a persistent instance that is not probed"
            )
        await self._gateway.report(
            call.caller, instance, State.UP if flag(word, True) else State.DOWN
        )
        return call.answer()

    async def _override(self, call: Call, instance: Instance, **fields: Any) -> None:
        old = (instance.spec.override or Override()).model_dump(by_alias=False)
        new = understood(Override.model_validate, old | fields)
        if new.metadata != old["metadata"] and len(orjson.dumps(new.metadata)) > LARGEST_OVERRIDE:
            raise TooLarge(f"metadata: an override has at most {LARGEST_OVERRIDE // 1024} KiB")
        await self._gateway.override(call.caller, instance, None if new == Override() else new)
        if fields.get("out_of_service") is False and instance.state is State.OUT_OF_SERVICE:
            await self._gateway.report(call.caller, instance, State.UP)

    def _own_instances(self, call: Call) -> list[Instance]:
        instances = self._naming.registry.of_service(call.caller.namespace, call.service.key)
        return list(filter(records.present, instances))

    def _find(self, call: Call, sent: Json, *, own: bool = True) -> Instance:
        """Whichever protocol it came through."""
        wanted = records.endpoint(sent)
        registry, viewer, key = self._naming.registry, call.caller.namespace, call.service.key
        scope = alone(viewer) if own else self._gateway.sharing.scope(viewer)
        # The index lacks those that take their address from their pod, or are in another namespace.
        indexed = registry.at_endpoint(viewer, key, *wanted)
        among = filter(records.present, chain(indexed, registry.seen_from(scope, key)))
        if instance := next((each for each in among if _endpoint(each) == wanted), None):
            return instance
        raise NotFound("{} has no instance at {}:{}".format(call.service.grouped, *wanted))


def _instance(call: Call) -> Json:
    get = call.params.get
    return call.params | {
        "clusterName": get("clusterName") or get("cluster"),
        "enabled": get("enabled") or get("enable"),
        "metadata": call.metadata(),
    }


def _endpoint(instance: Instance) -> tuple[str | None, int]:
    return instance.address or instance.host_name, instance.spec.main_port or 0


def _json(text: str, name: str, kind: type) -> Any:
    if isinstance(value := records.parsed(text), kind):
        return value
    raise Invalid(f"{name}: must be a JSON {'object' if kind is dict else 'array'}")


@lru_cache(maxsize=1024)
def _beat_reply(code: int, interval: float = DEFAULT_INTERVAL) -> Reply:
    return json_reply(
        {"clientBeatInterval": round(interval * 1000), "code": code, "lightBeatEnabled": True}
    )
