"""The accidents. Each lasts for as long as its context, and is repaired at the end of it."""

import asyncio
import contextlib
import functools
import itertools
import json
import random
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec

from sandbox import ROOT
from sandbox.accidents.site import Site
from sandbox.cluster import Json
from sandbox.eureka import Eureka
from sandbox.fleet import Fleet
from sandbox.namespace import Namespace
from sandbox.process import free_port, until
from sandbox.server import install_crds
from sandbox.traffic import LASTING
from sandbox.wire import http_response

WATCH = b"watch=true"
ERROR_EVENT = b'{"type": "ERROR", "object": {"kind": "Status", "code": 500, "message": "no"}}\n'
# What a proxy or a failing API server may give to a watch.
BAD_WATCH_ANSWERS = {
    "404": http_response(404),
    "500": http_response(500),
    "an error event": http_response(200, ERROR_EVENT),
    "half a line": http_response(200, b'{"type": "ADDED", "obj'),
    "a web page": http_response(200, b"<html>\n</html>\n"),
    "nothing": http_response(200),
}

Accident = AsyncIterator[None]
P = ParamSpec("P")


def accident(steps: Callable[P, Accident]) -> Callable[P, AbstractAsyncContextManager[None]]:
    """Like `asynccontextmanager`, but what follows the `yield` runs after a failure too."""

    @contextlib.asynccontextmanager
    @functools.wraps(steps)
    async def run(*arguments: P.args, **options: P.kwargs) -> Accident:
        generator = steps(*arguments, **options)
        await anext(generator)
        try:
            yield
        finally:
            await anext(generator, None)

    return run


@contextlib.asynccontextmanager
async def _running(*work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as tasks:
        started = [tasks.create_task(each) for each in work]
        yield
        for task in started:
            task.cancel()


@contextlib.asynccontextmanager
async def _applied(ns: Namespace, *objects: Json) -> AsyncIterator[None]:
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    await ns.kubectl("create", "-f", "-", stdin=manifest)
    yield
    await ns.kubectl("delete", "-f", "-", stdin=manifest)


@contextlib.asynccontextmanager
async def _noise(site: Site, count: int) -> AsyncIterator[None]:
    """Instances of the tenant that are there to be stored, and leave at the end."""
    headers = {"Authorization": f"Bearer {await site.tenant.token()}"}
    async with Fleet(site.serving[0].url, site.tenant.name, headers) as fleet:
        names = [f"noise-{number}" for number in range(count)]
        await asyncio.gather(*(fleet.register(n, service="noise", lease=LASTING) for n in names))
        yield
        await asyncio.gather(*map(fleet.deregister, names))


def _admission(kind: str, name: str, **fields: Any) -> Json:
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
    return header | {"metadata": {"name": name}, **fields}


def _pulsegate_in(ns: Namespace, *resources: str) -> tuple[Json, Json, list[Json]]:
    """The rule, selector and conditions by which admission picks out pulsegate's writes."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}
    ours = {"name": "ours", "expression": "request.userInfo.username.endsWith(':pulsegate')"}
    return rule, selector, [ours]


def _denied(ns: Namespace, *resources: str) -> AbstractAsyncContextManager[None]:
    rule, selector, conditions = _pulsegate_in(ns, *resources)
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
        "matchConditions": conditions,
        "validations": [{"expression": "false", "message": "not today"}],
    }
    binding = {"policyName": "deny", "validationActions": ["Deny"]}
    return _applied(
        ns,
        _admission("ValidatingAdmissionPolicy", "deny", spec=policy),
        _admission("ValidatingAdmissionPolicyBinding", "deny", spec=binding),
    )


# Accidents of one tenant.


@accident
async def namespace_deleted(site: Site) -> Accident:
    tenant = site.tenant

    async def is_gone() -> bool:
        # There is no kubelet to end its pods.
        await site.cluster.call("DELETE", f"{tenant.core}/pods?gracePeriodSeconds=0")
        return not await tenant.find(tenant.core)

    controller = site.cluster.run_namespace_controller()
    await site.cluster.call("DELETE", tenant.core)
    await until(is_gone, timeout=120)
    controller.stop()
    yield
    await Namespace.create(site.cluster, tenant.name)
    await site.install()


@accident
async def role_deleted(site: Site, purpose: str = "registry") -> Accident:
    await site.tenant.kubectl("delete", f"role/pulsegate:{site.home.name}:{purpose}")
    yield
    await site.install()


@accident
async def quota_exceeded(site: Site, count: int = 300) -> Accident:
    hard = {"count/serviceinstances.pulsegate.dev": "0"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    async with _applied(site.tenant, quota | {"spec": {"hard": hard}}):
        status = {"status": {"hard": hard, "used": hard}}
        await site.cluster.call("PATCH", f"{site.tenant.core}/resourcequotas/none/status", status)
        async with _noise(site, count):
            yield


@accident
async def policy_denies_writes(site: Site) -> Accident:
    async with _denied(site.tenant, "*/*"), _noise(site, 100):
        yield


@accident
async def webhook_hangs(site: Site) -> Accident:
    port, callers = free_port(), list[asyncio.StreamWriter]()
    server = await asyncio.start_server(lambda _, caller: callers.append(caller), "127.0.0.1", port)
    rule, selector, conditions = _pulsegate_in(site.tenant, "*/*")
    webhook = {
        "name": "hangs.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{port}"},
        "rules": [rule],
        "namespaceSelector": selector,
        "matchConditions": conditions,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    configuration = _admission("ValidatingWebhookConfiguration", "hangs", webhooks=[webhook])
    async with _applied(site.tenant, configuration), _noise(site, 100):
        yield
    server.close()
    for caller in callers:
        caller.close()


@accident
async def clients_repeat_their_registrations(site: Site, count: int = 150) -> Accident:
    """Each second, as scripts do, and with no lastDirtyTimestamp."""
    headers = {"Authorization": f"Bearer {await site.tenant.token()}"}
    names = [f"repeats-{number}" for number in range(count)]
    async with Eureka(f"{site.serving[0].url}/eureka", headers) as eureka:

        async def repeat(name: str) -> None:
            while True:
                await eureka.register(name, app="NOISE", lastDirtyTimestamp=None)
                await asyncio.sleep(1)

        async with _running(*map(repeat, names)):
            yield
        await asyncio.gather(*(eureka.call("DELETE", f"/apps/NOISE/{name}") for name in names))


@accident
async def pods_flap(site: Site, count: int = 60) -> Accident:
    """Their instances say Up and Down in turn, so each gate is always due a write."""
    tenant, names = site.tenant, [f"flaps-{number}" for number in range(count)]
    headers = {"Authorization": f"Bearer {await tenant.token()}"}
    for number, name in enumerate(names):
        await tenant.add_pod(name, f"203.0.113.{100 + number}")
    async with Fleet(site.serving[0].url, tenant.name, headers) as fleet:

        async def flap(name: str) -> None:
            for state in itertools.cycle(("Up", "Down")):
                await fleet.register(name, service="noise", podRef={"name": name}, state=state)
                await asyncio.sleep(random.Random(f"{name}{state}").uniform(0.1, 0.4))

        async with _running(*map(flap, names)):
            yield
    for name in names:
        await tenant.delete_pod(name)


@accident
async def tenants_watches_fail(site: Site, answer: str) -> Accident:
    path = f"/namespaces/{site.tenant.name}/".encode()
    with site.replicas.answered_with(BAD_WATCH_ANSWERS[answer], WATCH, path):
        yield


# Accidents of the whole cluster.


@accident
async def crds_deleted(site: Site) -> Accident:
    await site.cluster.run("kubectl", "delete", "-f", ROOT / "crds")
    yield
    await install_crds(site.cluster)


@accident
async def right_removed(site: Site, verb: str, resource: str) -> Accident:
    """From every role of the chart."""
    kinds, ours = "clusterroles,roles", "--selector=app.kubernetes.io/name=pulsegate"
    roles = json.loads(await site.home.kubectl("get", kinds, "--all-namespaces", ours, "-ojson"))
    for role in roles["items"]:
        del role["metadata"]["resourceVersion"]
    whole = json.dumps(roles)
    for role in roles["items"]:
        role["rules"] = [
            rule | {"resources": [name], "verbs": verbs}
            for rule in role["rules"]
            for name in rule["resources"]
            if (verbs := [each for each in rule["verbs"] if (each, name) != (verb, resource)])
        ]
    replace = ("kubectl", "replace", "--field-manager=helm", "-f", "-")
    await site.cluster.run(*replace, stdin=json.dumps(roles))
    yield
    await site.cluster.run(*replace, stdin=whole)


@accident
async def lease_deleted(site: Site) -> Accident:
    await site.home.kubectl("delete", "lease", "pulsegate", "--wait=false")
    yield


@accident
async def lease_denied(site: Site) -> Accident:
    async with _denied(site.home, "leases"):
        yield


@accident
async def connections_cut(site: Site) -> Accident:
    async def cut() -> None:
        while True:
            for member in site.replicas.members:
                member.to_api.reset()
            await asyncio.sleep(1.5)

    async with _running(cut()):
        yield


@accident
async def watches_fail(site: Site, answer: str) -> Accident:
    with site.replicas.answered_with(BAD_WATCH_ANSWERS[answer], WATCH):
        yield


@accident
async def leaders_watches_fall_silent(site: Site) -> Accident:
    leader = await site.replicas.leader()
    leader.to_api.drops = lambda first: WATCH in first
    yield
    leader.to_api.drops = lambda first: False


@accident
async def api_server_answers(site: Site, status: int) -> Accident:
    with site.replicas.answered_with(http_response(status)):
        yield


@accident
async def api_server_stopped(site: Site) -> Accident:
    site.cluster.apiserver.stop()
    yield
    await site.cluster.restart_apiserver()


@accident
async def api_server_frozen(site: Site) -> Accident:
    site.cluster.apiserver.freeze()
    yield
    site.cluster.apiserver.thaw()


@accident
async def etcd_restored(site: Site) -> Accident:
    """To how it was when the accident began."""
    site.cluster.back_up_etcd()
    yield
    await site.cluster.restore_etcd()


@accident
async def leader_restarted(site: Site) -> Accident:
    leader = site.restarting = await site.replicas.leader()
    # For the requests that are under way, as the chart's drainSeconds would allow.
    await asyncio.sleep(1)
    await asyncio.to_thread(leader.process.stop, signal.SIGTERM)
    leader.process.start()
    await leader.process.ready()
    site.restarting = None
    yield
