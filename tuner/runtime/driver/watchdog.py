"""Notices that Ray itself has died. Ray's own calls would then wait for a minute or for ever."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator

import ray

from tuner.errors import RayDied
from tuner.runtime.driver.clock import AwakeClock

_LOOK_SECONDS = 0.25
_AWAY_SECONDS = 30  # that a cluster's head may take to come back, where it is set up to
_GIVE_UP_SECONDS = 10


class Watchdog:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.clock = AwakeClock()
        self.death: RayDied | None = None
        self._say = say
        self._lock = threading.Lock()
        self._parts: dict[str, tuple[str, int]] = {}
        self._answered_at: dict[str, float] = {}
        self._may_come_back = False
        self._last_resort = threading.Timer(_GIVE_UP_SECONDS, self._exit)
        self._last_resort.daemon = True

    @contextlib.contextmanager
    def watching(self, is_local: bool) -> Iterator[None]:
        """If Ray dies, the main thread is interrupted. Whoever handles that finds the cause in `death`."""
        context = ray.get_runtime_context()
        host, _, port = context.gcs_address.rpartition(":")
        node = next(node for node in ray.nodes() if node["NodeID"] == context.get_node_id())
        self._parts = {
            "head": (host.strip("[]"), int(port)),
            "raylet": (node["NodeManagerAddress"], node["NodeManagerPort"]),
        }
        self.clock.take_sleep()  # nobody looked at it while Ray started
        self._answered_at = dict.fromkeys(self._parts, self.clock.now())
        self._may_come_back = not is_local
        is_over = threading.Event()
        thread = threading.Thread(target=self._watch, args=[is_over, threading.get_ident()], daemon=True)
        thread.start()
        try:
            try:
                yield
            finally:  # the interrupt may land in here too
                is_over.set()
                thread.join()
        except (KeyboardInterrupt, Exception):
            if self.death:
                raise self.death from None
            raise

    def close(self) -> None:
        """Once Ray is shut down, which may hang as well."""
        self._last_resort.cancel()

    def check(self) -> None:
        """Call it before a death is put down to a trial."""
        if part := self._dead_part():
            self._declare(part)
        if self.death:
            raise self.death

    def _declare(self, part: str) -> None:
        with self._lock:
            if self.death is None:
                self.death = RayDied(part)
                self._last_resort.start()

    def _watch(self, is_over: threading.Event, caller: int) -> None:
        while not is_over.wait(_LOOK_SECONDS):
            if part := self._dead_part():
                if is_over.wait(_LOOK_SECONDS):  # Ctrl-C ends Ray too
                    return
                self._declare(part)
                if caller == threading.main_thread().ident:
                    signal.pthread_kill(caller, signal.SIGINT)
                return

    def _dead_part(self) -> str | None:
        for part, address in self._parts.items():
            patience = _AWAY_SECONDS if self._may_come_back and part == "head" else 0
            if _is_listening(address):
                self._answered_at[part] = self.clock.now()
            elif self.clock.now() - self._answered_at[part] >= patience:
                return part
        return None

    def _exit(self) -> None:
        """The main thread is stuck inside Ray, which would soon end the process itself, without a word."""
        self._say(f"Error: {self.death}")
        os._exit(RayDied.exit_code)


def _is_listening(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, timeout=1).close()
    except TimeoutError:  # it may only be busy
        return True
    except OSError:
        return False
    return True
