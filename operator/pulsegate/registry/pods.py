"""The cluster's pods, by name and by address."""

from collections.abc import Callable
from typing import NamedTuple

from cachetools import TTLCache

from pulsegate.registry.instance import POD_FINISHED, POD_GONE, Key, Pod

# A pod that was deleted by force may leave a process behind, which goes on registering.
GONE_REMEMBERED_FOR = 3600
MOST_GONE_REMEMBERED = 50_000


class Resident(NamedTuple):
    key: Key
    pod: Pod


class PodBook:
    def __init__(self, now: Callable[[], float]) -> None:
        self._pods: dict[Key, Pod] = {}
        self._by_address: dict[str, tuple[Key, ...]] = {}
        self.addresses = self._by_address.keys()
        self._gone: TTLCache[str, Resident] = TTLCache(
            MOST_GONE_REMEMBERED, GONE_REMEMBERED_FOR, now
        )

    def get(self, key: Key) -> Pod | None:
        return self._pods.get(key)

    def set(self, key: Key, pod: Pod | None) -> None:
        old = self._pods.pop(key, None)
        for ip in old.ips if old else ():
            if others := tuple(other for other in self._by_address.pop(ip) if other != key):
                self._by_address[ip] = others
            elif old and not (old.host_network or (pod and pod.uid == old.uid)):
                self._gone[ip] = Resident(key, Pod(old.uid, ip, ended=POD_GONE))
        if pod:
            self._pods[key] = pod
            for ip in pod.ips:
                self._by_address[ip] = (*self._by_address.get(ip, ()), key)
                self._gone.pop(ip, None)

    def at(self, ip: str | None) -> Resident | None:
        """The pod that has this address to itself. A starting or terminating one counts."""
        latest = self._latest_at(ip) if ip in self._by_address else None
        return latest if latest and latest.pod.ended != POD_FINISHED else None

    def last_at(self, ip: str | None) -> Resident | None:
        """The same or, if there is none, the one that had it until it finished or went."""
        return self._latest_at(ip) or self._gone.get(ip or "")

    def is_a_nodes(self, ip: str | None) -> bool:
        return any(self._pods[key].host_network for key in self._by_address.get(ip or "", ()))

    def _latest_at(self, ip: str | None) -> Resident | None:
        residents = [Resident(key, self._pods[key]) for key in self._by_address.get(ip or "", ())]
        # An address is given out again before its old pod's object has gone.
        return max(
            (each for each in residents if not each.pod.host_network), key=_rank, default=None
        )


def _rank(resident: Resident) -> tuple[bool, bool, str]:
    pod = resident.pod
    return pod.ended != POD_FINISHED, pod.ended is None, pod.created
