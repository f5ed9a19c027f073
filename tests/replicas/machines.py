"""The real replica, election and store logic, on a fake clock and a model of the API server."""

import contextlib
from types import SimpleNamespace

from pulsegate.health import Health
from pulsegate.kube.api import DRY_RUN
from pulsegate.kube.controllers.instances import Instances
from pulsegate.kube.errors import ApiError
from pulsegate.kube.objects import STAMP, read_object
from pulsegate.kube.status import InstanceStatus
from pulsegate.registry.clock import Clock
from pulsegate.registry.instance import Key, Pod
from pulsegate.registry.registry import Registry
from pulsegate.registry.spec import InstanceSpec
from pulsegate.replicas.election import Election
from pulsegate.replicas.messages import Peer
from pulsegate.replicas.replica import Replica

POD = Key("shop", "pod")
NO_EVENTS = SimpleNamespace(note=lambda *_: None, warn=lambda *_: None)


def finish(coroutine):
    """Nothing here ever waits, so a coroutine needs no loop."""
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


class ApiServer:
    def __init__(self):
        self.objects = {}
        self.history = []
        self.lease = None

    def apply(self, method, path, body):
        if method == "POST":
            name = body["metadata"]["name"]
            if name in self.objects:
                raise ApiError(409, "it exists")
            identity = {"namespace": "shop", "uid": str(len(self.history)), "generation": 1}
            return self._store({"metadata": body["metadata"] | identity, "spec": body["spec"]})
        stored = self.objects.get(path.removesuffix("/status").rpartition("/")[2])
        if stored is None:
            raise ApiError(404, "it does not exist")
        if method == "GET":
            return stored
        stored = stored | {"metadata": dict(stored["metadata"])}
        metadata = stored["metadata"]
        if method == "DELETE":
            if body["preconditions"]["uid"] != metadata["uid"]:
                raise ApiError(409, "another object has its name")
            return self._store(stored, deleted=True)
        condition, *parts = body
        if condition["value"] != metadata["resourceVersion"]:
            raise ApiError(409, "it has changed")
        for part in parts:
            if part["path"].startswith("/metadata"):
                metadata["annotations"] = {STAMP: part["value"]}
            else:
                stored[part["path"][1:]] = part["value"]
        return self._store(stored)

    def _store(self, body, deleted=False):
        body["metadata"]["resourceVersion"] = str(len(self.history) + 1)
        body["read"] = read_object(InstanceSpec, InstanceStatus, body)
        self.history.append((body, deleted))
        if deleted:
            del self.objects[body["metadata"]["name"]]
        else:
            self.objects[body["metadata"]["name"]] = body
        return body


class Machine:
    """One life of a replica's process."""

    def __init__(self, world, seat):
        self.world, self.seat = world, seat
        rng = world.rng
        monotonic_offset = rng.uniform(0, 1e5)
        self.wall_offset = 1.8e9 + rng.choice([0, 0, 0, 0.5, 3600, -3600])

        def monotonic():
            return world.time + monotonic_offset

        self.registry = Registry(Clock(monotonic, lambda: world.time + self.wall_offset))
        self.peer = Peer(f"{seat}/{rng.getrandbits(32)}", seat)
        self.replica = Replica(self.registry, self.peer, monotonic)
        self.replica.wake = self._wake
        self.election = Election(self.replica, lambda: 0)
        self.instances = Instances(self, self.replica.ledger, Health(lambda: None), self, NO_EVENTS)
        self.instances.cache._read = lambda body: body["read"]
        self.registry.set_pod(POD, Pod("uid", "203.0.113.1", containers_ready=True))
        self.woken = self.frozen = False
        self.inbox = []
        self._jobs = {}
        self._watched = len(world.api.history)
        for body in world.api.objects.values():
            self.instances.cache.observe(body)

    def _wake(self):
        self.woken = True

    @property
    def serving(self):
        return not self.frozen and not self.replica.problem

    # What `Instances` takes for its writer and its API.

    def mark(self, planner, key, _priority):
        self._jobs[key] = planner

    async def call(self, method, path, body=None, query=None, timeout=None):
        if query == DRY_RUN:
            raise ApiError(422, "it has no name")
        if method != "GET" and self.world.delays_write(
            lambda: self.world.api.apply(method, path, body)
        ):
            raise ApiError(0, "no answer")
        return self.world.api.apply(method, path, body)

    async def find(self, path, _timeout):
        with contextlib.suppress(ApiError):
            return await self.call("GET", path)

    # One step of each of the process's loops.

    def use_api(self):
        api, rng = self.world.api, self.world.rng
        for check in self.instances.deletions.due_checks():
            finish(check)
        if self._watched < len(api.history) and rng.random() < 0.7:
            for body, deleted in api.history[self._watched :]:
                self.instances.cache.observe(body, deleted=deleted)
            self._watched = len(api.history)
        self.elect(reachable=True)
        if self._jobs and self.election.holds():
            for key in [key for key in self._jobs if rng.random() < self.world.write_chance]:
                planner = self._jobs.pop(key)
                if write := planner(key):
                    with contextlib.suppress(ApiError):
                        finish(write())
                    self._jobs[key] = planner

    def elect(self, reachable):
        if self.election.due:
            self.election.ask()
            if reachable and (wanted := self.election.decide(self.world.api.lease)):
                if wanted.term.leader == self.peer:
                    wanted = wanted._replace(renewal=str(self.world.time))
                self.world.api.lease = wanted
                answer_lost = self.world.rng.random() < self.world.loss / 4
                if not answer_lost and self.election.wrote(wanted):
                    self.instances.take_over()

    def sweep(self):
        if self.election.may_judge:
            self.registry.sweep()
