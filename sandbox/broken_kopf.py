"""pulsegate with a bug in kopf: SIGUSR1 makes one watcher crash, and SIGUSR2 all from then on."""

import math
import signal
from collections.abc import AsyncIterator
from typing import Any

from kopf._cogs.clients import watching

from pulsegate.cli import main

if __name__ == "__main__":
    crashes, watch_objs = [0.0], watching.watch_objs

    def crashing(**arguments: Any) -> AsyncIterator[Any]:
        if crashes[0]:
            crashes[0] -= 1
            raise RuntimeError("a bug")
        return watch_objs(**arguments)

    watching.watch_objs = crashing
    signal.signal(signal.SIGUSR1, lambda *_: crashes.insert(0, 1))
    signal.signal(signal.SIGUSR2, lambda *_: crashes.insert(0, math.inf))
    main()
