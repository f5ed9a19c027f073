"""The cluster's pods, by name and by address."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from pulsegate.registry.instance import POD_FINISHED, POD_GONE, Key, Pod

# A pod that was deleted by force may leave a process behind, which goes on registering.
GONE_REMEMBERED_FOR = 3600
MOST_GONE_REMEMBERED = 50_000


class Resident(NamedTuple):
    key: Key
    pod: Pod


class PodBook:
    def __init__(self, now: Callable[[], float], is_stale: Callable[[str], bool]) -> None:
        """`is_stale` says whether a namespace's pods may be changing unseen."""
        self._is_stale = is_stale
        self._pods: dict[Key, Pod] = {}
        self._by_address: dict[str, tuple[Key, ...]] = {}
        self._now = now
        # By address, the last pod to have run there and when it went, longest ago first.
        self._gone = OrderedDict[str, tuple[Resident, float]]()

    def get(self, key: Key) -> Pod | None:
        return self._pods.get(key)

    def set(self, key: Key, pod: Pod | None) -> None:
        if old := self._pods.pop(key, None):
            for ip in old.ips:
                if others := tuple(other for other in self._by_address.pop(ip) if other != key):
                    self._by_address[ip] = others
                if _runs(old):
                    ended = pod.ended if pod and pod.uid == old.uid else None
                    self._note_gone(ip, Resident(key, Pod(old.uid, ip, ended=ended or POD_GONE)))
        if pod:
            self._pods[key] = pod
            for ip in pod.ips:
                self._by_address[ip] = (*self._by_address.get(ip, ()), key)
                if _runs(pod):
                    self._gone.pop(ip, None)

    def knows(self, ip: str | None) -> bool:
        return ip in self._by_address or ip in self._gone

    def at(self, ip: str | None) -> Resident | None:
        """The pod that has this address to itself. A starting or terminating one counts."""
        best = None
        for key in self._by_address.get(ip or "", ()):
            # An address is given out again before its old pod's object has gone.
            if _runs(pod := self._pods[key]):
                other = Resident(key, pod)
                best = max(other, best, key=self._rank) if best else other
        return best

    def last_at(self, ip: str | None) -> Resident | None:
        """The same or, if there is none, the one that had it until it finished or went."""
        gone, when = self._gone.get(ip or "", (None, 0.0))
        return self.at(ip) or (gone if self._now() - when < GONE_REMEMBERED_FOR else None)

    def is_a_nodes(self, ip: str | None) -> bool:
        return any(self._pods[key].host_network for key in self._by_address.get(ip or "", ()))

    def _rank(self, resident: Resident) -> tuple[bool, bool, str]:
        (namespace, _), pod = resident
        return pod.ended is None, not (pod.node_lost or self._is_stale(namespace)), pod.created

    def _note_gone(self, ip: str, resident: Resident) -> None:
        self._gone.pop(ip, None)
        self._gone[ip] = (resident, self._now())
        if len(self._gone) > MOST_GONE_REMEMBERED:
            self._gone.popitem(last=False)


def _runs(pod: Pod) -> bool:
    return not pod.host_network and pod.ended != POD_FINISHED
