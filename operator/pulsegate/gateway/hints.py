"""Tells the administrator of two mistakes that otherwise show only as calls that go astray."""

import logging
from collections import OrderedDict

from cachetools import TTLCache

from pulsegate.registry.instance import ALIVE, REPLACED, Cause, Change, Instance, Key, service_key
from pulsegate.registry.sharing import Sharing
from pulsegate.replicas.messages import Command, Verb
from pulsegate.replicas.replica import Replica

log = logging.getLogger(__name__)

# A process that has been replaced may have had a last beat under way.
OVERLAP = 2.0
REPEATED_AFTER = 600
MOST_REMEMBERED = 10_000


class Hints:
    def __init__(self, replica: Replica, sharing: Sharing) -> None:
        self._replica = replica
        self._registry = registry = replica.registry
        self._sharing = sharing
        # Live instances that have been registered anew elsewhere: where they were, and until when.
        self.moved = OrderedDict[Key, tuple[str, float]]()
        self._behind: TTLCache[tuple[Key, int], float] = TTLCache(MOST_REMEMBERED, REPEATED_AFTER)
        self._looked: TTLCache[tuple[str, str], bool] = TTLCache(MOST_REMEMBERED, 10)
        self._told: TTLCache[object, bool] = TTLCache(MOST_REMEMBERED, REPEATED_AFTER)
        registry.subscribe(self._follow)

    def odd_beat(self, instance: Instance, source: str | None, revision: int | None) -> None:
        """A second process shows by beating from the old address, or for an older record."""
        key, now = instance.key, self._replica.monotonic()
        address, since = self.moved.get(key, (None, now))
        if now - since > REPEATED_AFTER:
            del self.moved[key]
        elif source == address != instance.address and now - since > OVERLAP:
            self.clash(instance, source)
        if revision and revision < (instance.revision or 0):
            since = self._behind.setdefault((key, revision), now)
            if now - since > OVERLAP:
                self.clash(instance, source)

    def clash(self, instance: Instance, rival: str | None) -> Cause:
        cause = Cause(
            "Clash",
            f"Two live processes claim the id {instance.id!r}: its record is that of "
            f"{instance.address or 'one'}, and the other calls from {rival or 'behind a proxy'}. "
            "Give each an id of its own",
        )
        self._tell(instance.key, instance.key, cause)
        return cause

    def nothing_found(self, namespace: str, service: str) -> None:
        """It goes to those who have the service: the caller may not learn of them."""
        service = service_key(service)
        if (namespace, service) in self._looked or self._registry.of_service(namespace, service):
            return
        self._looked[namespace, service] = True
        scope, having = self._sharing.scope(namespace), self._registry.namespaces_with(service)
        if having and not any(map(scope.holds, having)):
            name = service.partition("\n")[0]
            cause = Cause(
                "NotShared",
                f"A client in the namespace {namespace} looked for {name!r} and found nothing, "
                f"since it is in {having[0]}. To let it, add {namespace},{having[0]} to share",
            )
            self._tell((namespace, service), Key(having[0], ""), cause)

    def _tell(self, topic: object, key: Key, cause: Cause) -> None:
        if topic not in self._told:
            self._told[topic] = True
            log.warning("%s: %s", str(key).rstrip("/"), cause.message)
            self._replica.submit(Command(Verb.WARN, key, cause=cause))

    def _follow(self, change: Change) -> None:
        before, after = change.before, change.after
        if change.removed and after.cause != REPLACED:
            self.moved.pop(after.key, None)
        elif before and before.address and before.phase in ALIVE:
            moved = change.removed or before.spec.address != after.spec.address
            if moved:
                self.moved[after.key] = (before.address, self._replica.monotonic())
            if len(self.moved) > MOST_REMEMBERED:
                self.moved.popitem(last=False)
