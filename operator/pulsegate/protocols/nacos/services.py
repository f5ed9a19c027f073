"""The HTTP routes for services. One exists while it has instances or stored settings."""

from pulsegate.errors import Invalid
from pulsegate.protocols.nacos import records
from pulsegate.protocols.nacos.calls import Action, Call
from pulsegate.protocols.nacos.naming import Naming
from pulsegate.registry.nacos_spec import NacosService, Probe, ProbeKind
from pulsegate.registry.problems import understood
from pulsegate.web.reply import Reply


class ServiceRoutes:
    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._gateway = naming.gateway

    def actions(self) -> list[tuple[str, str, Action]]:
        return [
            ("GET", "/service/list", self._list),
            ("GET", "/service", self._detail),
            ("POST", "/service", self._set),
            ("PUT", "/service", self._set),
            ("DELETE", "/service", self._delete),
            ("PUT", "/cluster", self._set_probe),
        ]

    async def _list(self, call: Call) -> Reply:
        count, names = self._naming.page(call.caller, call.params, call.params.get("namespaceId"))
        return call.answer({"count": count, "doms" if call.version == 1 else "services": names})

    async def _detail(self, call: Call) -> Reply:
        service, settings = call.service, self._settings(call)
        instances = list(self._naming.listings.instances(call.caller.namespace, service))
        if not (instances or settings):
            raise Invalid(f"there is no service {service.grouped}")
        settings = settings or NacosService()
        clusters = {
            name: {
                "healthChecker": {"type": settings.probes.get(name, Probe()).type.upper()},
                "metadata": {},
            }
            for name in sorted({*settings.probes, *map(records.cluster_of, instances)})
        }
        common = {
            "groupName": service.group,
            "protectThreshold": float(settings.protect_threshold),
            "metadata": settings.metadata,
            "selector": {"type": "none", "contextType": "NONE"},
        }
        if call.version == 1:
            listed = [{"name": name, **cluster} for name, cluster in clusters.items()]
            return call.answer(
                common
                | {"namespaceId": service.namespace, "name": service.name, "clusters": listed}
            )
        ephemeral = not any(instance.persistent for instance in instances)
        named = {"namespace": service.namespace, "serviceName": service.name}
        return call.answer(common | named | {"clusterMap": clusters, "ephemeral": ephemeral})

    async def _set(self, call: Call) -> Reply:
        threshold = call.params.get("protectThreshold") or 0
        await self._store(call, protect_threshold=threshold, metadata=call.metadata())
        return call.answer()

    async def _delete(self, call: Call) -> Reply:
        call.caller.check_may_administer()
        if self._naming.registry.of_service(call.caller.namespace, call.service.key):
            raise Invalid(f"{call.service.grouped} still has instances")
        await self._gateway.set_nacos_service(call.caller, call.service.path, None)
        return call.answer()

    async def _set_probe(self, call: Call) -> Reply:
        get, cluster = call.params.get, call.params.get("clusterName")
        try:
            checker = records.parsed(get("healthChecker", ""))
            # MySQL's checker is a query. Its port is the most that we can ask after.
            kind = ProbeKind(checker["type"].upper().replace("MYSQL", "TCP"))
            own_port = records.flag(get("useInstancePort4Check"), True)
            fields = {
                "type": kind,
                "port": None if own_port else get("checkPort"),
                "path": checker.get("path") or "/",
            }
            probe = understood(Probe.model_validate, fields)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Invalid(
                'healthChecker: must be JSON with a "type" of TCP, HTTP or NONE'
            ) from None
        if not cluster:
            raise Invalid("clusterName: is required")
        await self._store(
            call, probes=(self._settings(call) or NacosService()).probes | {cluster: probe}
        )
        for instance in self._naming.registry.of_service(call.caller.namespace, call.service.key):
            if (
                instance.persistent
                and records.cluster_of(instance) == cluster
                and records.present(instance)
            ):
                spec = instance.spec.model_copy(update={"probe": probe})
                await self._gateway.register(call.caller, instance.key, spec)
        return call.answer()

    def _settings(self, call: Call) -> NacosService | None:
        return self._naming.registry.policies[call.caller.namespace].nacos_services.get(
            call.service.path
        )

    async def _store(self, call: Call, **fields: object) -> None:
        old = (self._settings(call) or NacosService()).model_dump(by_alias=False)
        settings = understood(NacosService.model_validate, old | fields)
        await self._gateway.set_nacos_service(call.caller, call.service.path, settings)
