"""The API server, spoken to in plain JSON: the client's typed models cost ten times as much."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from importlib.metadata import version
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import aiohttp
import orjson
from async_lru import alru_cache
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from pulsegate.errors import Fatal
from pulsegate.kube.errors import ApiError, Failure
from pulsegate.registry.instance import Key

log = logging.getLogger(__name__)

Json = dict[str, Any]

GROUP = "pulsegate.dev"
VERSION = "v1alpha1"
# As a namespace: all of them, or none for a kind that has none.
EVERYWHERE = ""
# A page of pods takes 70 kB for each while it is read, and the process keeps that memory.
PAGE_SIZE = 100
DRY_RUN = {"dryRun": "All"}
REQUEST_TIMEOUT = 5.0
LIST_TIMEOUT = 60.0
LOGIN_TIMEOUT = 60.0
# The API server takes the name of our field manager from this.
USER_AGENT = f"pulsegate/{version('pulsegate')}"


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
NAMESPACES = Kind("", "v1", "namespaces", "Namespace")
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


def namespace_in(path: str) -> str:
    """That of a path made by `Kind`."""
    found = re.match("/(?:api|apis/[^/]+)/[^/]+/namespaces/([^/]+)/", path)
    return found[1] if found else EVERYWHERE


class Api:
    def __init__(self, client: ApiClient, *, in_cluster: bool) -> None:
        self.client = client
        client.user_agent = USER_AGENT
        self._in_cluster = in_cluster
        self._listeners: list[Callable[[str, ApiError], None]] = []
        # Requests that are refused together share one login.
        self._log_in_again = alru_cache(ttl=1)(self._reload_credentials)

    @classmethod
    async def connect(cls, *, in_cluster: bool) -> Self:
        configuration = Configuration()
        # Many clusters' CAs lack key identifiers, which Python 3.13 would refuse. The chain and
        # the host name are still checked.
        configuration.disable_strict_ssl_verification = True
        # Else each request asks a thread for proxy variables and .netrc. The watches never do.
        configuration.client_session_kwargs = {"trust_env": False}
        # Each kind of caller has a limit of its own. A shared one would let a tenant's hanging
        # requests hold up the Lease.
        configuration.connection_pool_maxsize = 0
        try:
            await _load(configuration, in_cluster=in_cluster)
        except Exception as error:  # A broken kubeconfig raises all kinds.
            cause = " ".join(str(error).split())
            raise Fatal(
                f"found no cluster ({cause}): set KUBECONFIG, or run without one with --standalone"
            ) from None
        return cls(ApiClient(configuration), in_cluster=in_cluster)

    def on_failure(self, listener: Callable[[str, ApiError], None]) -> None:
        """Call `listener(path, error)` for each request that fails."""
        self._listeners.append(listener)

    def note_failure(self, path: str, error: ApiError) -> None:
        for listener in self._listeners:
            listener(path, error)

    async def headers(self) -> dict[str, str]:
        """For a request that another client sends. The token rotates, so ask each time."""
        token = (await self.client.configuration.auth_settings()).get("BearerToken")
        return {"User-Agent": USER_AGENT} | ({"Authorization": token["value"]} if token else {})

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
        try:
            async with asyncio.timeout(timeout):
                answer = await self._send(method, path, body, query or {})
                if isinstance(answer, ApiError) and answer.failure is Failure.UNAUTHORIZED:
                    # A slow plugin must finish, even if this request gives up.
                    await asyncio.shield(self._log_in_again())
                    answer = await self._send(method, path, body, query or {})
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            answer = ApiError.unanswered(error, timeout)
        if isinstance(answer, ApiError):
            self.note_failure(path, answer)
            raise answer
        return answer

    async def find(self, path: str, timeout: float = REQUEST_TIMEOUT) -> Json | None:
        try:
            return await self.call("GET", path, timeout=timeout)
        except ApiError as error:
            if error.failure in (Failure.NO_OBJECT, Failure.NO_NAMESPACE):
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

    async def _send(
        self, method: str, path: str, body: Json | list[Json] | None, query: dict[str, str]
    ) -> Json | ApiError:
        content_type = "application/json-patch+json" if method == "PATCH" else "application/json"
        request = await self.client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = await self.client.call_api(*request)
        answer = await response.read()
        if response.status >= 300:
            return ApiError.of(response.status, answer, response.headers.get("Retry-After", ""))
        document: Json = orjson.loads(answer)
        return document

    async def _reload_credentials(self) -> None:
        """Read the token's file or run the kubeconfig's plugin again. The client does so once."""
        configuration, transport = self.client.configuration, self.client.rest_client
        try:
            async with asyncio.timeout(LOGIN_TIMEOUT):
                await _load(configuration, in_cluster=self._in_cluster)
            if configuration.cert_file:
                transport.ssl_context.load_cert_chain(
                    configuration.cert_file, configuration.key_file
                )
                # Its connections have shown the old certificate.
                pool, transport.pool_manager = transport.pool_manager, None
                if pool:
                    await pool.close()
        except Exception as error:
            log.debug("cannot load new credentials: %r", error)


async def _load(configuration: Configuration, *, in_cluster: bool) -> None:
    if in_cluster:
        config.load_incluster_config(client_configuration=configuration)
    else:
        await config.load_kube_config(client_configuration=configuration)
