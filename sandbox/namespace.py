"""One namespace of the sandbox, with the objects that users and kubelets would put in it."""

import asyncio
import base64
import secrets
from typing import Any, Self
from urllib.error import HTTPError

from sandbox.cluster import Cluster, Json

GATE = "pulsegate.dev/heartbeat"


class Namespace:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name
        self.core = f"/api/v1/namespaces/{name}"
        self.instances = f"/apis/pulsegate.dev/v1alpha1/namespaces/{name}/serviceinstances"
        self.slices = f"/apis/discovery.k8s.io/v1/namespaces/{name}/endpointslices"
        self.registries = f"/apis/pulsegate.dev/v1alpha1/namespaces/{name}/serviceregistries"

    @classmethod
    async def create(cls, cluster: Cluster, name: str | None = None) -> Self:
        namespace = cls(cluster, name or f"ns-{secrets.token_hex(4)}")
        await cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace.name}})
        account = {"metadata": {"name": "default"}}
        await cluster.call("POST", f"{namespace.core}/serviceaccounts", account)
        return namespace

    async def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return await self.cluster.run("kubectl", "-n", self.name, *arguments, stdin=stdin)

    async def token(
        self, account: str = "default", audience: str | None = "pulsegate", pod: str | None = None
    ) -> str:
        spec: Json = {"audiences": [audience] if audience else [], "expirationSeconds": 86400}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        path = f"{self.core}/serviceaccounts/{account}/token"
        return str((await self.cluster.call("POST", path, {"spec": spec}))["status"]["token"])

    async def add_login(self, name: str, username: str, password: str) -> dict[str, str]:
        """Create a credential Secret, and return the header that goes with it."""
        secret = {
            "metadata": {"name": name, "labels": {"pulsegate.dev/credential": "true"}},
            "type": "kubernetes.io/basic-auth",
            "stringData": {"username": username, "password": password},
        }
        await self.cluster.call("POST", f"{self.core}/secrets", secret)
        login = base64.b64encode(f"{username}:{password.rstrip()}".encode()).decode()
        return {"Authorization": f"Basic {login}"}

    async def declare(self, name: str, **spec: Any) -> None:
        instance = {
            "apiVersion": "pulsegate.dev/v1alpha1",
            "kind": "ServiceInstance",
            "metadata": {"name": name},
            "spec": {"service": "orders", **spec},
        }
        await self.cluster.call("POST", self.instances, instance)

    async def edit(self, name: str, **spec: Any) -> None:
        await self.cluster.call("PATCH", f"{self.instances}/{name}", {"spec": spec})

    async def find(self, path: str) -> Json:
        """The object, or an empty one if there is none."""
        try:
            return await self.cluster.call("GET", path)
        except HTTPError as error:
            if error.code != 404:
                raise
            return {}

    async def instance(self, name: str) -> Json:
        return await self.find(f"{self.instances}/{name}")

    async def phases(self) -> dict[str, str | None]:
        items = (await self.cluster.call("GET", self.instances))["items"]
        return {item["metadata"]["name"]: item.get("status", {}).get("phase") for item in items}

    async def all_healthy(self, count: int) -> None:
        """Wait until that many are stored as Healthy, without keeping the API server busy."""
        query = "?fieldSelector=status.phase=Healthy"
        async with asyncio.timeout(900):
            while len((await self.find(self.instances + query))["items"]) < count:
                await asyncio.sleep(0.1 + count / 1000)

    async def registry_status(self) -> Json:
        return dict((await self.find(f"{self.registries}/default")).get("status", {}))

    async def add_pod(
        self,
        name: str,
        ip: str = "203.0.113.10",
        *,
        gated: bool = True,
        ready: bool = True,
        metadata: Json | None = None,
        **fields: Any,
    ) -> None:
        spec = {
            "serviceAccountName": "default",
            "containers": [{"name": "app", "image": "app"}],
            "readinessGates": [{"conditionType": GATE}] if gated else [],
            # A pod on a node terminates gracefully. One on none is deleted at once.
            "nodeName": "node",
        }
        pod = {"metadata": {"name": name, **(metadata or {})}, "spec": spec | fields}
        await self.cluster.call("POST", f"{self.core}/pods", pod)
        conditions = [{"type": "ContainersReady", "status": str(ready)}]
        await self.set_pod_status(name, phase="Running", podIP=ip, conditions=conditions)

    async def add_service(self, name: str, service: str | None = "orders", **spec: Any) -> None:
        annotations = {"pulsegate.dev/service": service} if service else {}
        spec.setdefault("ports", [{"name": "http", "port": 80}])
        body = {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        await self.cluster.call("POST", f"{self.core}/services", body)

    async def set_pod_status(self, name: str, **status: Any) -> None:
        await self.cluster.call("PATCH", f"{self.core}/pods/{name}/status", {"status": status})

    async def delete_pod(self, name: str, grace_seconds: int = 0) -> None:
        options = {"gracePeriodSeconds": grace_seconds}
        await self.cluster.call("DELETE", f"{self.core}/pods/{name}", options)

    async def gate(self, pod: str) -> Json:
        """Our condition on a pod, or an empty one."""
        conditions = (await self.find(f"{self.core}/pods/{pod}"))["status"]["conditions"]
        return next((condition for condition in conditions if condition["type"] == GATE), {})
