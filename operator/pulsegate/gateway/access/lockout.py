"""Slows down whoever guesses credentials, and nobody else at that address."""

from cachetools import TTLCache

from pulsegate.errors import TooMany

# Only different ones count, so a client that repeats a wrong password locks nobody out.
MOST_GUESSES = 100
WINDOW = 60
MOST_REMEMBERED = 200_000


class Lockout:
    def __init__(self) -> None:
        self._guesses: TTLCache[str | None, set[int]] = TTLCache(10_000, WINDOW)
        # Each of these has been right from that address, so it is no guess.
        self.proven: set[tuple[str | None, int]] = set()

    def check(self, peer: str | None) -> None:
        if len(self._guesses.get(peer, ())) >= MOST_GUESSES:
            raise TooMany(f"too many wrong credentials have come from {peer}: wait {WINDOW} s")

    def failed(self, peer: str | None, credential: str) -> None:
        self._guesses.setdefault(peer, set()).add(hash(credential))

    def succeeded(self, peer: str | None, credential: str) -> None:
        if len(self.proven) >= MOST_REMEMBERED:
            self.proven.clear()
        self.proven.add((peer, hash(credential)))
