"""Finds what an installation lacks, and says what to do about it."""

import asyncio
from collections.abc import Iterator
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
)
from pulsegate.settings import Settings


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


def rights(settings: Settings, *, running: bool = False) -> Iterator[Right]:
    for namespace in settings.namespace or [EVERYWHERE]:
        for kind in (INSTANCES, REGISTRIES, PODS):
            yield from (Right(verb, kind, namespace) for verb in ("get", "list", "watch"))
            yield Right("patch", kind, namespace, "status")
        yield from (Right(verb, INSTANCES, namespace) for verb in ("create", "patch", "delete"))
        yield from (Right("create", kind, namespace) for kind in (REGISTRIES, EVENTS))
        if settings.nacos_port and not running:
            yield Right("patch", REGISTRIES, namespace)
        yield from (Right(verb, SERVICES, namespace) for verb in ("list", "watch"))
        for verb in ("get", "list", "watch", "create", "patch", "delete"):
            yield Right(verb, ENDPOINT_SLICES, namespace)
    own = settings.own_namespace
    yield Right("create", LEASES, own)
    yield from (Right(verb, LEASES, own, name=lease.NAME) for verb in ("get", "update"))
    # A running replica has the secret, and an upgrade may take these rights from under it.
    if not (settings.peer_secret or running):
        yield Right("create", SECRETS, own)
        yield Right("get", SECRETS, own, name=lease.SECRET_NAME)
    if not settings.anonymous:
        yield Right("create", TOKEN_REVIEWS)
        if not running:
            yield Right("create", SUBJECT_REVIEWS)
        for namespace in settings.secret_namespaces:
            yield from (Right(verb, SECRETS, namespace) for verb in ("list", "watch"))


async def find_problem(api: Api, settings: Settings, *, running: bool = False) -> str | None:
    served = await api.find(INSTANCES.root) or {"resources": []}
    installed = {resource["name"] for resource in served["resources"]}
    for kind in (INSTANCES, REGISTRIES):
        if kind.plural not in installed:
            return (
                f"the CRD {kind.plural}.{kind.group} is not installed: install the chart with "
                "crds.enabled=true, or run `pulsegate crds | kubectl apply -f -`"
            )

    slots = asyncio.Semaphore(8)

    async def allowed(right: Right) -> bool:
        attributes = right._asdict() | {"group": right.kind.group, "resource": right.kind.plural}
        del attributes["kind"]
        review = ACCESS_REVIEWS.new({}, spec={"resourceAttributes": attributes})
        async with slots:
            answer = await api.call("POST", ACCESS_REVIEWS.collection(), review)
        return bool(answer["status"]["allowed"])

    needed = list(rights(settings, running=running))
    answers = await asyncio.gather(*map(allowed, needed))
    if missing := [str(right) for right, has in zip(needed, answers, strict=True) if not has]:
        more = f" and {len(missing) - 6} more" if len(missing) > 6 else ""
        return (
            f"pulsegate's account lacks the right to {', '.join(missing[:6])}{more}: "
            "run `helm upgrade` with rbac.create=true, add it to the account's Role, "
            "or stop serving a namespace that has been deleted"
        )
    return None
