"""What one peer has yet to be told. It keeps names, not items, so an absent peer costs little."""

from collections import OrderedDict
from enum import IntFlag
from typing import Any, NamedTuple

from pulsegate.protocols.eureka.peers.items import Action, holder, record, revision_of
from pulsegate.protocols.eureka.status import override_of, status_of
from pulsegate.registry.instance import ALIVE, DEREGISTERED, Change, Instance
from pulsegate.registry.lease import Lease
from pulsegate.registry.nacos_spec import OPEN_PARTITION
from pulsegate.replicas.ledger import Ledger

MOST_ITEMS = 250
LARGEST_BATCH = 1024 * 1024
MOST_OWED = 200_000
# After that, the instance may well be back, and beating to the peer.
CANCEL_GOOD_FOR = 30.0

# A service, and an id.
Name = tuple[str, str]


class News(IntFlag):
    BEAT = 1
    RECORD = 2
    OVERRIDE = 4
    GONE = 8
    SUCCESSION = 16


class Debt(NamedTuple):
    name: Name
    news: News
    since: float


class Outbox:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._registry = registry = ledger.registry
        self._debts = OrderedDict[Name, Debt]()
        # News of silent instances, until they beat again.
        self._withheld: dict[Name, News] = {}
        registry.subscribe(self._follow)
        registry.on_renewal.append(self._on_renewal)

    def __len__(self) -> int:
        return len(self._debts)

    def owe(self, name: Name, news: News, since: float | None = None) -> None:
        since = self._ledger.monotonic() if since is None else since
        if earlier := self._debts.get(name):
            news, since = news | earlier.news, max(since, earlier.since)
        self._debts[name] = Debt(name, news, since)
        if len(self._debts) > MOST_OWED:
            self._debts.popitem(last=False)

    def take(self) -> list[tuple[Debt, dict[str, Any]]]:
        """The next batch, from the state as it now is."""
        batch: list[tuple[Debt, dict[str, Any]]] = []
        size = 0
        for _ in range(min(len(self._debts), 20 * MOST_ITEMS)):
            _, debt = self._debts.popitem(last=False)
            instance = holder(self._registry, *debt.name)
            lease = self._registry.lease(instance.key) if instance else None
            head = {"appName": debt.name[0].upper(), "id": debt.name[1]}
            for action in self._actions(debt, lease):
                batch.append((debt, head | self._item(action, instance)))
                size += lease.size if lease and action is Action.REGISTER else 0
            if len(batch) >= MOST_ITEMS - 1 or size > LARGEST_BATCH:
                break
        return batch

    def forget_old(self) -> None:
        """For a follower, which keeps only what its leader may die without having said."""
        while self._debts and self._is_old(next(iter(self._debts.values()))):
            self._debts.popitem(last=False)

    def _is_old(self, debt: Debt) -> bool:
        return self._ledger.monotonic() - debt.since > CANCEL_GOOD_FOR

    def _actions(self, debt: Debt, lease: Lease | None) -> list[Action]:
        if lease is None or not self._is_offered(lease.instance):
            theirs = lease and lease.instance.peer
            due = News.GONE in debt.news and not theirs and not self._is_old(debt)
            return [Action.CANCEL] if due else []
        instance = lease.instance
        if lease.silent(self._registry.clock.now()):
            # Anything else would renew its lease there.
            self._withheld[debt.name] = self._withheld.get(debt.name, News.BEAT) | debt.news
            hidden = debt.news is not News.BEAT and not (instance.ready or instance.peer)
            return [Action.CANCEL] if hidden else []
        if News.SUCCESSION in debt.news and not instance.peer:
            return [Action.CANCEL, Action.REGISTER]
        # One that has gone and come back has lost its override.
        back = News.GONE in debt.news and not instance.peer
        actions = []
        if News.OVERRIDE in debt.news or back:
            out = instance.out_of_service
            actions.append(Action.STATUS_UPDATE if out else Action.DELETE_STATUS_OVERRIDE)
        if News.RECORD in debt.news or back:
            actions.append(Action.REGISTER)
        elif News.BEAT in debt.news and not instance.peer:
            actions.append(Action.HEARTBEAT)
        return actions

    def _item(self, action: Action, instance: Instance | None) -> dict[str, Any]:
        if instance is None or action is Action.CANCEL:
            return {"action": action}
        status = override_of(instance) if action is Action.STATUS_UPDATE else status_of(instance)
        item = {"action": action, "status": status, "lastDirtyTimestamp": revision_of(instance)}
        if action is Action.REGISTER:
            return item | {"instanceInfo": record(self._registry, instance)}
        if action is Action.HEARTBEAT and instance.out_of_service:
            return item | {"overriddenStatus": override_of(instance)}
        return item

    def _is_offered(self, instance: Instance) -> bool:
        """Nobody could keep up the lease of one that has neither beats nor probes."""
        return (
            instance.phase in ALIVE
            and self._registry.peered.holds(instance.key.namespace)
            and instance.spec.partition == OPEN_PARTITION
            and (instance.probed or not instance.persistent)
        )

    def _on_renewal(self, instance: Instance) -> None:
        if not self._registry.following and self._is_offered(instance):
            name = (instance.service, instance.id)
            if withheld := self._withheld.pop(name, None):
                self.owe(name, withheld)
            if not (instance.peer or self._ledger.hearsay):
                self.owe(name, News.BEAT)

    def _follow(self, change: Change) -> None:
        before, after = change.before, change.after
        name, offered = (after.service, after.id), self._is_offered(after)
        news = not (self._ledger.hearsay or self._registry.loading)
        if before and not (offered and name == (before.service, before.id)):
            self._withheld.pop(old_name := (before.service, before.id), None)
            # A copy's end is for its own server to judge, unless someone asks us for it.
            ours_to_say = not before.peer or after.cause == DEREGISTERED
            if news and ours_to_say and self._is_offered(before):
                self.owe(old_name, News.GONE)
        if not (news and offered) or (self._registry.following and after.peer):
            return
        if override_of(after) != (override_of(before) if before else "UNKNOWN"):
            self.owe(name, News.OVERRIDE)
        edited = before and (before.metadata, before.state) != (after.metadata, after.state)
        if not self._registry.following and (edited or not after.peer):
            self.owe(name, News.RECORD)
