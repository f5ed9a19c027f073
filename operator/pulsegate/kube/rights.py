"""The rights that pulsegate needs, and which of them it lacks."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pulsegate.kube import lease
from pulsegate.kube.api import (
    ACCESS_REVIEWS,
    ENDPOINT_SLICES,
    EVENTS,
    EVERYWHERE,
    INSTANCES,
    LEASES,
    PODS,
    REGISTRIES,
    SECRETS,
    SERVICES,
    SUBJECT_REVIEWS,
    TOKEN_REVIEWS,
    Api,
    Kind,
    namespace_in,
)
from pulsegate.settings import Settings

MAX_REVIEWS_IN_FLIGHT = 8
MAX_NAMED = 6


class Right(NamedTuple):
    verb: str
    kind: Kind
    namespace: str = EVERYWHERE
    subresource: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource = "/".join(filter(None, (self.kind.plural, self.subresource)))
        where = f"in {self.namespace}" if self.namespace else "cluster-wide"
        return f"{self.verb} {resource} {where}"

    def may_cover(self, path: str) -> bool:
        return path.startswith(self.kind.collection(self.namespace or namespace_in(path)))


def to_run(settings: Settings) -> Iterator[Right]:
    """The rights of the whole installation. One that is for a listed namespace is that tenant's."""
    if not settings.namespace:
        yield from to_serve(EVERYWHERE)
    own = settings.own_namespace
    yield Right("create", LEASES, own)
    yield from (Right(verb, LEASES, own, name=lease.NAME) for verb in ("get", "update"))
    if not settings.anonymous:
        yield Right("create", TOKEN_REVIEWS)


def to_start(settings: Settings) -> Iterator[Right]:
    """A running replica can do without the rest, and an upgrade may take them from under it."""
    yield from to_run(settings)
    own = settings.own_namespace
    if settings.nacos_port and not settings.namespace:
        yield Right("patch", REGISTRIES)
    if not settings.peer_secret:
        yield Right("create", SECRETS, own)
        yield Right("get", SECRETS, own, name=lease.SECRET_NAME)
    if not settings.anonymous:
        yield Right("create", SUBJECT_REVIEWS)
        yield from (Right(verb, SECRETS, own) for verb in ("list", "watch"))


def to_serve(namespace: str) -> Iterator[Right]:
    for kind in (INSTANCES, REGISTRIES, PODS):
        yield from (Right(verb, kind, namespace) for verb in ("get", "list", "watch"))
        yield Right("patch", kind, namespace, "status")
    yield from (Right(verb, INSTANCES, namespace) for verb in ("create", "patch", "delete"))
    yield from (Right("create", kind, namespace) for kind in (REGISTRIES, EVENTS))
    yield from (Right(verb, SERVICES, namespace) for verb in ("list", "watch"))
    for verb in ("get", "list", "watch", "create", "patch", "delete"):
        yield Right(verb, ENDPOINT_SLICES, namespace)


async def describe_missing(api: Api, needed: Sequence[Right]) -> str | None:
    slots = asyncio.Semaphore(MAX_REVIEWS_IN_FLIGHT)

    async def allowed(right: Right) -> bool:
        attributes = right._asdict() | {"group": right.kind.group, "resource": right.kind.plural}
        del attributes["kind"]
        review = ACCESS_REVIEWS.new({}, spec={"resourceAttributes": attributes})
        async with slots:
            answer = await api.call("POST", ACCESS_REVIEWS.collection(), review)
        return bool(answer["status"]["allowed"])

    answers = await asyncio.gather(*map(allowed, needed))
    if missing := [str(right) for right, has in zip(needed, answers, strict=True) if not has]:
        more = f" and {len(missing) - MAX_NAMED} more" if len(missing) > MAX_NAMED else ""
        return (
            f"pulsegate's account lacks the right to {', '.join(missing[:MAX_NAMED])}{more}: "
            "run `helm upgrade` with rbac.create=true, or add it to the account's Role"
        )
    return None
