"""A registry on a fake clock, with clients that beat by themselves."""

import heapq
import random

from pulsegate.registry.clock import SWEEP_PERIOD, Clock
from pulsegate.registry.instance import Key
from pulsegate.registry.registry import Registry
from pulsegate.registry.spec import InstanceSpec


def key(name):
    namespace, _, name = name.rpartition("/")
    return Key(namespace or "shop", name)


def spec(lifecycle="Ephemeral", interval=5, **fields):
    lease = {"intervalSeconds": interval} | fields.pop("lease", {})
    return InstanceSpec.model_validate(
        {"service": "orders", "lifecycle": lifecycle, "lease": lease} | fields
    )


class World:
    def __init__(self, seed=0, loss=0.0, **limits):
        self.time = 0.0
        self.wall_offset = 1.8e9
        self.registry = Registry(
            Clock(lambda: self.time, lambda: self.time + self.wall_offset), **limits
        )
        self.registry.sweep()
        self.random = random.Random(seed)
        self.loss = loss
        self.changes = []
        self.registry.subscribe(lambda change: self.changes.append((self.time, change)))
        self.cut_off = set()
        self._clients = {}
        self._next_beats = []

    def register(self, name, **fields):
        return self.registry.register(key(name), spec(**fields))

    def declare(self, name, **fields):
        self.registry.declare(key(name), spec("Declared", **fields))

    def beat(self, name):
        return self.registry.beat(key(name))

    def get(self, name):
        return self.registry.get(key(name))

    def phase(self, name):
        instance = self.get(name)
        return instance.phase if instance else None

    def listed(self, name):
        instance = self.get(name)
        return bool(instance and instance.ready)

    def join(self, name, **fields):
        """A client that registers, beats, and registers again when it is told to."""
        interval = self.register(name, **fields).terms.interval
        self._clients[name] = fields
        first = self.time + self.random.uniform(0, interval)
        heapq.heappush(self._next_beats, (first, name, interval))
        return name

    def fleet(self, size, prefix="i", **fields):
        return [self.join(f"{prefix}{number}", **fields) for number in range(size)]

    def run(self, seconds):
        for _ in range(round(seconds / SWEEP_PERIOD)):
            self.time += SWEEP_PERIOD
            while self._next_beats and self._next_beats[0][0] <= self.time:
                when, name, interval = heapq.heappop(self._next_beats)
                heapq.heappush(self._next_beats, (when + interval, name, interval))
                arrives = name not in self.cut_off and self.random.random() >= self.loss
                if arrives and not self.beat(name):
                    self.register(name, **self._clients[name])
            self.registry.sweep()

    def unlisted(self):
        """Who has left discovery, and when they last did."""
        return {
            change.after.key.name: time
            for time, change in self.changes
            if change.before and change.before.ready and not change.after.ready
        }

    def ever_preserved(self):
        return any(change.began_preservation for _, change in self.changes)
