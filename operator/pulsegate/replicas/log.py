"""The order of a leader's changes."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter

from pulsegate.registry.instance import Key


class Log:
    """Keeps only each key's last change. So read from its start, it is a snapshot."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self._latest = {key: position for position, key in enumerate(keys, 1)}
        self._entries = [(position, key) for key, position in self._latest.items()]
        self.head = len(self._entries)
        # The last position that has been dropped.
        self.horizon = 0

    def note(self, key: Key) -> None:
        self.head += 1
        self._latest.pop(key, None)
        self._latest[key] = self.head
        self._entries.append((self.head, key))
        if len(self._entries) > 2 * len(self._latest) + 1000:
            self._entries = [(position, key) for key, position in self._latest.items()]

    def drop(self, key: Key) -> None:
        self.horizon = max(self.horizon, self._latest.pop(key, 0))

    def read(self, after: int, most: int) -> tuple[list[Key], int]:
        """The keys that come next, and the position that they lead up to."""
        keys: list[Key] = []
        start = bisect_right(self._entries, after, key=itemgetter(0))
        for index in range(start, len(self._entries)):
            position, key = self._entries[index]
            if self._latest.get(key) == position:
                keys.append(key)
                if len(keys) == most:
                    return keys, position
        return keys, self.head
