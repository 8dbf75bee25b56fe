"""A clock that stands still while the machine is suspended, or the process stopped."""

import threading
import time

_LONGEST_GAP = 2.0  # seconds between two looks. The watchdog looks several times a second


class AwakeClock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds = 0.0
        self._slept = 0.0
        self._monotonic = time.monotonic()
        self._wall = time.time()

    def now(self) -> float:
        with self._lock:
            monotonic = time.monotonic()
            wall = time.time()
            awake = min(monotonic - self._monotonic, _LONGEST_GAP)
            # The monotonic clock runs on in a paused virtual machine, but not in a sleeping laptop.
            if wall - self._wall > 2 * _LONGEST_GAP:
                self._slept += wall - self._wall - awake
            self._seconds += awake
            self._monotonic = monotonic
            self._wall = wall
            return self._seconds

    def take_sleep(self) -> float:
        """The seconds that it has stood still since the last call."""
        self.now()
        with self._lock:
            slept = self._slept
            self._slept = 0.0
            return slept
