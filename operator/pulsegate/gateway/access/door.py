"""Who asks, and in which namespace."""

import base64
from collections.abc import Collection

from aiohttp import hdrs, web
from multidict import istr

from pulsegate.environment import AUDIENCE
from pulsegate.errors import Forbidden, Invalid, NotFound, Unauthenticated, Unavailable
from pulsegate.gateway.access import sessions
from pulsegate.gateway.access.credentials import REPLICATION_LABEL, Credentials, login_digest
from pulsegate.gateway.access.tokens import Grant
from pulsegate.gateway.store import Store
from pulsegate.health import Source
from pulsegate.registry.callers import Caller
from pulsegate.registry.names import check_namespace
from pulsegate.registry.pods import Resident

WAY_OUT = (
    f"Send a service account's token for the audience {AUDIENCE} as Bearer, "
    "or the username and password of a credential Secret as Basic"
)
FORWARDING_HEADERS = ("x-forwarded-for", "forwarded", "x-real-ip")
BYTES_REMEMBERED = 32_000_000

_FORWARDED_FOR, _FORWARDED, _REAL_IP = map(istr, FORWARDING_HEADERS)


class Door:
    def __init__(self, store: Store, served: Collection[str], default: str) -> None:
        self._health = store.health
        self._registry = store.replica.registry
        self._store = store
        self._served = frozenset(served)
        self._default = default
        # Spares a beat most of its admission, until any credential changes.
        self._admitted: dict[tuple[object, ...], Caller] = {}
        if store.credentials:
            store.credentials.on_change = self._admitted.clear

    async def admit(
        self,
        request: web.BaseRequest,
        namespace: str | None,
        authorization: str | None = None,
        *,
        beat: bool = False,
    ) -> Caller:
        """A `beat` does not wait for its pod to be confirmed: its caller may be `unconfirmed`."""
        headers, peer = request.headers, request.remote
        forwarded = _FORWARDED_FOR in headers or _FORWARDED in headers or _REAL_IP in headers
        authorization = authorization or headers.get(hdrs.AUTHORIZATION)
        asked = (peer, forwarded, authorization, namespace)
        caller, health = self._admitted.get(asked), self._health
        if caller is None or health.refusal_reason or health.of_namespace(caller.namespace):
            caller = await self.admit_from(*asked, beat=beat)
            # A pod's address can pass to another, and a session expires.
            if authorization and caller.credential and authorization[:7].lower() != "session":
                if len(self._admitted) * (len(authorization) + 400) >= BYTES_REMEMBERED:
                    self._admitted.clear()
                self._admitted[asked] = caller
        return caller

    async def admit_from(
        self,
        peer: str | None,
        forwarded: bool,
        authorization: str | None,
        namespace: str | None,
        *,
        beat: bool = False,
    ) -> Caller:
        """A request's namespace is its URL's, else its credential's, else its pod's."""
        self._check_open()
        credentials, pods, health = self._store.credentials, self._registry.pods, self._health
        source = None if forwarded else peer
        if credentials is None:
            resident, unconfirmed = None if namespace else pods.last_at(source), False
            if source and resident and health.is_stale(Source.PODS, resident.key.namespace):
                unconfirmed = not await self._confirm(source, None, beat=beat)
                resident = pods.last_at(source)
            namespace = namespace or (resident.key.namespace if resident else self._default)
            caller = Caller(namespace, source, unconfirmed=unconfirmed)
        elif authorization:
            allowed, pod, _, _ = await self._grant(credentials, authorization, peer, namespace)
            namespace = _choose(namespace, allowed, "credential is good for")
            caller = Caller(namespace, source, pod, None, allowed[namespace])
        else:
            resident, unconfirmed = pods.at(source), False
            if source and resident and health.is_stale(Source.PODS, resident.key.namespace):
                unconfirmed = not await self._confirm(source, namespace, beat=beat)
                resident = pods.at(source)
            resident = resident or await self._unknown_pod(source, namespace)
            namespace = _choose(namespace, (resident.key.namespace,), "pod is in")
            caller = Caller(namespace, source, confined_to=resident, unconfirmed=unconfirmed)

        if caller.namespace not in (self._served or self._registry.namespaces):
            check_namespace(caller.namespace)
            if self._served:
                raise NotFound(f"the namespace {caller.namespace} is not served by this pulsegate")
        if health.of_namespace(caller.namespace):
            if health.is_gone(caller.namespace):
                # It may be back.
                await self._store.refresh_namespace(caller.namespace)
            if refusal := health.refusal_in(caller.namespace):
                raise refusal
        return caller

    async def admit_onlooker(self, request: web.BaseRequest) -> Collection[str] | None:
        """The namespaces that someone may look from. None is all of them."""
        self._check_open()
        if (credentials := self._store.credentials) is None:
            return None
        if not (authorization := request.headers.get("Authorization")):
            return [(await self.admit(request, None)).namespace]
        grant = await credentials.grant_a_look(authorization, request.remote)
        served = [name for name in grant.namespaces if name in (self._served or (name,))]
        if not (served or grant.sees_all):
            raise Unauthenticated("this credential is good for no namespace that is served here")
        return None if grant.sees_all else served

    async def admit_peer(self, request: web.BaseRequest, home: str) -> Caller:
        """An Eureka server. Only a Secret in our own namespace counts: tenants label theirs."""
        caller = await self.admit(request, home)
        if credentials := self._store.credentials:
            sent = request.headers.get("Authorization")
            grant = sent and await credentials.grant(sent, request.remote, credentials.clients)
            if not (grant and home in grant.replicates_in):
                raise Forbidden(
                    f"a peer needs a Secret in {home} that is labelled {REPLICATION_LABEL}=true"
                )
        return caller

    async def log_in(self, username: str, password: str, peer: str | None) -> str:
        """If nobody is asked for credentials, any will do."""
        self._check_open()
        login = f"{username}:{password}".encode(errors="replace")
        if credentials := self._store.credentials:
            await self._grant(credentials, f"Basic {base64.b64encode(login).decode()}", peer, None)
        digest = login_digest(*login.split(b":", 1))
        return sessions.token_for(self._store.peer_secret or b"", digest, self._store.seconds())

    def logins_of(self, authorization: str | None) -> set[bytes]:
        credentials = self._store.credentials
        login = credentials.login_of(authorization) if credentials and authorization else None
        return {login} if login else set()

    def why_to_hang_up(self, logins: set[bytes]) -> str | None:
        """For a connection that was let in once. It may outlast its token, but not its login."""
        credentials = self._store.credentials
        if credentials and not credentials.stand(logins):
            return "its login is no longer good"
        return self._health.refusal_reason

    def _check_open(self) -> None:
        if reason := self._health.refusal_reason:
            raise Unavailable(reason)

    async def _grant(
        self, credentials: Credentials, authorization: str, peer: str | None, namespace: str | None
    ) -> Grant:
        try:
            return await credentials.grant(authorization, peer, credentials.clients)
        except Unauthenticated:
            is_token = authorization[:6].lower() == "bearer"
            if is_token or not self._health.is_stale(Source.SECRETS, namespace):
                raise
        raise Unavailable("this login is unknown, but not all credential Secrets can be read now")

    async def _confirm(self, source: str, namespace: str | None, *, beat: bool) -> bool:
        """Look up an address from a broken watch. False if that is skipped for a beat."""
        if pod := self._registry.pods.at(source):
            if beat and namespace in (None, pod.key.namespace) and self._registry.of_pod(pod.key):
                return False
            await self._store.look_for_pod(source, namespace)
        return True

    async def _unknown_pod(self, source: str | None, namespace: str | None) -> Resident:
        pods = self._registry.pods
        if source is None:
            why = "a proxy has forwarded it, which hides where it comes from"
        elif pods.is_a_nodes(source):
            why = f"{source} is a node's address, which host-network pods and SNAT share"
        else:
            await self._store.look_for_pod(source, namespace)
            if resident := pods.at(source):
                return resident
            why = (
                f"no running pod of a served namespace has its address, {source}. "
                "A mesh sidecar, SNAT and the host network each hide a pod's address"
            )
        raise Unauthenticated(f"this request needs a credential, as {why}. {WAY_OUT}")


def _choose(named: str | None, allowed: Collection[str], whose: str) -> str:
    if named in allowed and named:
        return named
    if named is None and len(allowed) == 1:
        return next(iter(allowed))
    listed = ", ".join(sorted(allowed))
    if named is None:
        raise Invalid(
            f"this login is good for {listed}: put /namespaces/NAME before /eureka in the URL"
        )
    check_namespace(named)
    raise Forbidden(f"this {whose} the namespace {listed}, and has no say in {named}")
