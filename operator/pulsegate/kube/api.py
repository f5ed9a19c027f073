"""The API server, spoken to in plain JSON: the client's typed models cost ten times as much."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import aiohttp
import orjson
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from pulsegate.errors import Fatal
from pulsegate.registry.instance import Key

Json = dict[str, Any]

GROUP = "pulsegate.dev"
VERSION = "v1alpha1"
# As a namespace: all of them, or none for a kind that has none.
EVERYWHERE = ""
# A page of pods takes 70 kB for each while it is read, and the process keeps that memory.
PAGE_SIZE = 100
REQUEST_TIMEOUT = 5.0
LIST_TIMEOUT = 60.0


class Kind(NamedTuple):
    group: str
    version: str
    plural: str
    name: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.version}"

    def collection(self, namespace: str = EVERYWHERE) -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.root}{scope}/{self.plural}"

    def path(self, key: Key) -> str:
        return f"{self.collection(key.namespace)}/{quote(key.name, safe='')}"

    def new(self, metadata: Json, **fields: Any) -> Json:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}


INSTANCES = Kind(GROUP, VERSION, "serviceinstances", "ServiceInstance")
REGISTRIES = Kind(GROUP, VERSION, "serviceregistries", "ServiceRegistry")
PODS = Kind("", "v1", "pods", "Pod")
SERVICES = Kind("", "v1", "services", "Service")
ENDPOINT_SLICES = Kind("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
SECRETS = Kind("", "v1", "secrets", "Secret")
EVENTS = Kind("", "v1", "events", "Event")
LEASES = Kind("coordination.k8s.io", "v1", "leases", "Lease")
TOKEN_REVIEWS = Kind("authentication.k8s.io", "v1", "tokenreviews", "TokenReview")
SUBJECT_REVIEWS = Kind("authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview")
ACCESS_REVIEWS = Kind(
    "authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview"
)


class ApiError(Exception):
    """A call failed. `status` is 0 if there was no answer, and then it may have taken effect."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class Api:
    def __init__(self, client: ApiClient) -> None:
        self.client = client
        # Set by an answer that a missing right or CRD would explain.
        self.denied = asyncio.Event()

    @classmethod
    async def connect(cls, *, in_cluster: bool) -> Self:
        configuration = Configuration()
        # Many clusters' CAs lack key identifiers, which Python 3.13 would refuse. The chain and
        # the host name are still checked.
        configuration.disable_strict_ssl_verification = True
        # Else each request asks a thread for proxy variables and .netrc. The watches never do.
        configuration.client_session_kwargs = {"trust_env": False}
        try:
            if in_cluster:
                config.load_incluster_config(client_configuration=configuration)
            else:
                await config.load_kube_config(client_configuration=configuration)
        except Exception as error:  # A broken kubeconfig raises all kinds.
            cause = " ".join(str(error).split())
            raise Fatal(
                f"found no cluster ({cause}): set KUBECONFIG, or run without one with --standalone"
            ) from None
        return cls(ApiClient(configuration))

    async def call(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | None = None,
        *,
        query: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> Json:
        """A PATCH with a list is a JSON patch; with a dict, a strategic merge."""
        content_type = "application/json-patch+json" if method == "PATCH" else "application/json"
        request = await self.client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            async with asyncio.timeout(timeout):
                response = await self.client.call_api(*request)
                answer = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or f"no answer in {timeout:g} s"
            raise ApiError(0, f"the API server cannot be reached: {cause}") from None
        if response.status < 300:
            document: Json = orjson.loads(answer)
            return document
        if response.status == 403 or (response.status == 404 and method == "POST"):
            self.denied.set()
        retry_after = response.headers.get("Retry-After", "")
        pause = float(retry_after) if retry_after.isdigit() else 0
        raise ApiError(response.status, _message(response.status, answer), pause)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, path: str, query: dict[str, str]) -> AsyncIterator[Json]:
        query = query | {"limit": str(PAGE_SIZE)}
        while True:
            page = await self.call("GET", path, query=query, timeout=LIST_TIMEOUT)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token


def _message(status: int, answer: bytes) -> str:
    try:
        return str(orjson.loads(answer)["message"])
    except (ValueError, KeyError, TypeError):
        return f"the API server answered {status}"
