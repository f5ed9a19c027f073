"""pulsegate with a wall clock that SIGUSR1 puts an hour forward, and SIGUSR2 an hour back."""

import signal
import time

import time_machine

from pulsegate.cli import main

if __name__ == "__main__":
    with time_machine.travel(time.time()) as clock:
        signal.signal(signal.SIGUSR1, lambda *_: clock.shift(3600))
        signal.signal(signal.SIGUSR2, lambda *_: clock.shift(-3600))
        main()
