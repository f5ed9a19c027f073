"""Which namespaces see one another's instances. Nobody ever writes in another's."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

EVERY_NAMESPACE = "*"


class Scope(NamedTuple):
    """What one namespace sees. That is also who sees it."""

    # None is all of them.
    names: frozenset[str] | None

    def among(self, namespaces: Collection[str]) -> list[str]:
        if self.names is None:
            return sorted(namespaces)
        few, many = self.names, namespaces
        return sorted(
            filter(many.__contains__, few) if len(few) < len(many) else few.intersection(many)
        )

    def holds(self, namespace: str) -> bool:
        return self.names is None or namespace in self.names


class Sharing:
    """A namespace in two groups sees both, but they do not see each other through it."""

    def __init__(self, groups: Iterable[Collection[str]] = ()) -> None:
        self._flat: Scope | None = None
        self._scopes: dict[str, Scope] = {}
        for group in groups:
            if EVERY_NAMESPACE in group:
                self._flat = Scope(None)
            for name in group:
                self._scopes[name] = Scope(frozenset(group).union(self.scope(name).names or ()))

    def scope(self, namespace: str) -> Scope:
        return self._flat or self._scopes.get(namespace) or alone(namespace)

    def scope_of_all(self, namespaces: Iterable[str]) -> Scope:
        seen = (self.scope(namespace).names or () for namespace in namespaces)
        return self._flat or Scope(frozenset().union(*seen))

    def scopes_holding(self, namespace: str) -> set[Scope]:
        return {self.scope(viewer) for viewer in self.scope(namespace).names or (namespace,)}


@lru_cache(maxsize=4096)
def alone(namespace: str) -> Scope:
    return Scope(frozenset((namespace,)))
