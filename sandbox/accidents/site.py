"""An installation with two tenants: one that has accidents, and a bystander."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from sandbox.cluster import Cluster
from sandbox.namespace import Namespace
from sandbox.replicas import Member, ReplicaSet, running_replicas
from sandbox.server import Pulsegate, install_chart


class Site:
    replicas: ReplicaSet

    def __init__(
        self, tenant: Namespace, bystander: Namespace, *, listed: bool, values: dict[str, Any]
    ) -> None:
        self.cluster = tenant.cluster
        # Outside a pod, pulsegate takes this for its own namespace.
        self.home = Namespace(self.cluster, "default")
        self.tenant = tenant
        self.bystander = bystander
        # Whether the chart lists its namespaces, with a Role in each, rather than serve all.
        self.listed = listed
        # A replica that is being restarted, and so is out of the Service.
        self.restarting: Member | None = None
        tenants = [tenant.name, bystander.name]
        self._values = {
            "namespaces": [self.home.name, *tenants] if listed else [],
            "credentialNamespaces": tenants,
            **values,
        }

    @property
    def serving(self) -> list[Pulsegate]:
        return [each.process for each in self.replicas.members if each is not self.restarting]

    async def install(self) -> None:
        """Also puts back whatever of the chart has been deleted."""
        await install_chart(self.home, **self._values)

    async def degraded(self) -> list[set[str]]:
        """For each replica, its own state unless that is Healthy, and each `NAMESPACE STATE`."""
        return [
            {
                name.partition(" ")[2]
                for name, value in (await process.metrics()).items()
                if value and name.startswith(("replica_state ", "namespace_degraded "))
            }
            - {"Healthy"}
            for process in self.serving
        ]


@contextlib.asynccontextmanager
async def running_site(
    cluster: Cluster, *, listed: bool, module: str = "pulsegate", **values: Any
) -> AsyncIterator[Site]:
    """The cluster must have the CRDs, and no other installation."""
    tenant, bystander = [await Namespace.create(cluster) for _ in range(2)]
    site = Site(tenant, bystander, listed=listed, values=values)
    await site.install()
    try:
        async with running_replicas(site.home, 2, module=module) as site.replicas:
            yield site
    finally:
        await site.home.kubectl("delete", "lease", "pulsegate", "--ignore-not-found")
        for namespace in (tenant, bystander):
            await cluster.call("DELETE", namespace.instances)
            await cluster.call("DELETE", f"{namespace.core}/pods?gracePeriodSeconds=0")
