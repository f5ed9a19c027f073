"""Tells the registry about pods, and tells pods about their instances through a condition."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pydantic import ValidationError

from pulsegate.kube.api import PODS, Api, Json
from pulsegate.kube.cache import Cache
from pulsegate.kube.status import Condition
from pulsegate.kube.writer import Priority, Write, Writer
from pulsegate.registry.instance import (
    POD_FINISHED,
    POD_TERMINATING,
    Change,
    Key,
    Pod,
    pod_readiness,
)
from pulsegate.registry.registry import Registry

CONDITION = "pulsegate.dev/heartbeat"
SERVICE_LABELS = ("pulsegate.dev/service", "app.kubernetes.io/name", "app")


class PodObject(NamedTuple):
    """The little that we keep of each of the cluster's pods."""

    pod: Pod
    # It has our gate, or our condition from earlier.
    ours: bool
    condition: Condition | None


def read_pod(body: Json) -> PodObject:
    metadata, status = body["metadata"], body.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    holds = {kind: condition.get("status") for kind, condition in conditions.items()}
    gates = [gate["conditionType"] for gate in body["spec"].get("readinessGates") or ()]

    if "ContainersReady" in holds:
        containers_ready = holds["ContainersReady"] == "True"
    else:
        containers = status.get("containerStatuses") or ()
        containers_ready = bool(containers) and all(c.get("ready") for c in containers)

    ended = None
    # This comes first: a finished pod has given up its address, however long its object stays.
    if status.get("phase") in ("Succeeded", "Failed"):
        ended = POD_FINISHED
    elif "deletionTimestamp" in metadata:
        ended = POD_TERMINATING

    # A kubelet would call this pod Ready. Only the node controller says otherwise.
    gates_open = all(holds.get(gate) == "True" for gate in gates)
    node_lost = containers_ready and gates_open and holds.get("Ready") == "False"

    condition = None
    if CONDITION in conditions:
        with contextlib.suppress(ValidationError):
            condition = Condition.model_validate(conditions[CONDITION])
    first = status.get("podIP")
    pod = Pod(
        metadata["uid"],
        first,
        containers_ready,
        ended,
        node_lost,
        second_ip=next(
            (each["ip"] for each in status.get("podIPs") or () if each["ip"] != first), None
        ),
        host_network=body["spec"].get("hostNetwork", False),
        created=metadata["creationTimestamp"],
        service=sys.intern(_service_of(metadata)),
    )
    return PodObject(pod, CONDITION in gates or CONDITION in conditions, condition)


def _service_of(metadata: Json) -> str:
    labels = metadata.get("labels", {})
    if named := next(filter(None, map(labels.get, SERVICE_LABELS)), None):
        return str(named)
    # Its workload's name: a Deployment's ReplicaSet adds a hash, and any controller a dash.
    workload = metadata.get("generateName", "").rstrip("-")
    return str(workload.removesuffix(f"-{labels.get('pod-template-hash')}"))


class Pods:
    def __init__(self, api: Api, registry: Registry, writer: Writer) -> None:
        # Is told of an address that a pod has taken or given up.
        self.on_address: Callable[[str], None] = lambda address: None
        self.cache = Cache(api, PODS, read_pod)
        self._registry = registry
        self._writer = writer
        self._disputed: set[Key] = set()
        registry.subscribe(self._on_change)
        self.cache.subscribe(self._on_object)

    def take_over(self) -> None:
        self._disputed = self._registry.disputed_pods()
        for key in self._disputed:
            self._mark(key)
        for key, pod in self.cache.items():
            if pod.ours or self._registry.of_pod(key):
                self._mark(key)

    def _on_object(self, key: Key, old: PodObject | None, new: PodObject | None) -> None:
        if not (old and new and old.pod == new.pod):
            self._registry.set_pod(key, new.pod if new else None)
            for address in {*(old.pod.ips if old else ()), *(new.pod.ips if new else ())}:
                self.on_address(address)
        if new and new.ours:
            self._mark(key)

    def _on_change(self, change: Change) -> None:
        for instance in (change.before, change.after):
            if instance and (key := instance.pod_key):
                self._mark(key)

    def _mark(self, key: Key) -> None:
        self._writer.mark(self._plan, key, Priority.POD)

    async def _look_again(self, key: Key) -> None:
        await self.cache.refetch(key)
        self._disputed.discard(key)
        stored = self.cache.get(key)
        self._registry.set_pod(key, stored.value.pod if stored else None)

    def _plan(self, key: Key) -> Write | None:
        stored, instances = self.cache.get(key), self._registry.of_pod(key)
        if key in self._disputed and (stored or instances):
            return partial(self._look_again, key)
        if stored is None or not (stored.value.ours or instances):
            return None
        wanted = Condition.of(CONDITION, pod_readiness(instances), stored.value.condition)
        if wanted == stored.value.condition:
            return None
        return partial(self.cache.merge_status, key, stored, {"conditions": [wanted.as_json()]})
