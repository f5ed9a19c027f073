"""What Nacos's clients do, whichever way they ask."""

from collections.abc import Mapping
from typing import Any

from pulsegate.errors import Invalid
from pulsegate.gateway.gateway import Gateway
from pulsegate.protocols.nacos import records
from pulsegate.protocols.nacos.listings import Listings
from pulsegate.protocols.nacos.records import Service
from pulsegate.registry.callers import Caller
from pulsegate.registry.instance import Instance, Key
from pulsegate.registry.nacos_spec import DEFAULT_CLUSTER, Probe
from pulsegate.registry.spec import InstanceSpec, Lifecycle

NO_CONFIGURATION = "pulsegate replaces Nacos's naming service, and has no configuration store"


class Naming:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.registry = gateway.registry
        self.listings = Listings(gateway)

    def registered(
        self, caller: Caller, service: Service, sent: Mapping[str, Any]
    ) -> Instance | None:
        return self.registry.get(self._key(caller, service, sent))

    def _key(self, caller: Caller, service: Service, sent: Mapping[str, Any]) -> Key:
        """Of the instance that a client at this address speaks for: its own, or a Declared one."""
        for instance in self.registry.at_endpoint(
            caller.namespace, service.key, *records.endpoint(sent)
        ):
            if instance.spec.nacos or instance.declared:
                return instance.key
        # Its pod's address may have taken the place of the one that it gave.
        return records.key_of(caller.namespace, service, sent)

    async def register(
        self, caller: Caller, service: Service, sent: Mapping[str, Any], spec: InstanceSpec
    ) -> Instance:
        return await self.gateway.register(caller, self._key(caller, service, sent), spec)

    async def register_persistent(
        self, caller: Caller, service: Service, sent: Mapping[str, Any]
    ) -> None:
        settings = self.registry.policies[caller.namespace].nacos_services.get(service.path)
        probes = settings.probes if settings else {}
        probe = probes.get(str(sent.get("clusterName") or DEFAULT_CLUSTER), Probe())
        # Go's client sends healthy=false unless told otherwise. The probe decides.
        spec = records.spec_of(
            service, {**sent, "healthy": True}, lifecycle=Lifecycle.PERSISTENT, probe=probe
        )
        await self.register(caller, service, sent, spec)

    async def deregister(self, caller: Caller, service: Service, sent: Mapping[str, Any]) -> None:
        await self.gateway.deregister(caller, self._key(caller, service, sent))

    def page(
        self, caller: Caller, sent: Mapping[str, Any], namespace: str | None
    ) -> tuple[int, list[str]]:
        """How many services a group has, and one page of their names."""
        names = self.listings.names(
            caller.namespace, *records.partition(namespace, sent.get("groupName"))
        )
        return len(names), paged(names, sent)


def paged(items: list[Any], sent: Mapping[str, Any]) -> list[Any]:
    try:
        number, size = max(1, int(sent.get("pageNo") or 1)), max(0, int(sent.get("pageSize") or 20))
    except (TypeError, ValueError):
        raise Invalid("pageNo and pageSize: must be whole numbers") from None
    return items[(number - 1) * size : number * size]
