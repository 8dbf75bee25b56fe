"""Notice that Ray has died or frozen, when Ray's own calls would wait for a minute or for ever."""

import contextlib
import enum
import itertools
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator

import ray

from tuner.errors import Interrupted, RayDied

_POLL_SECONDS = 0.25
_POLLS_PER_PROBE = 4  # a probe costs Ray a new connection
_AWAY_SECONDS = 30  # that a cluster's head may take to come back, where it is set up to
_FROZEN_SECONDS = 50  # of silence. After a minute of it, Ray itself gives the node up and loses its trials
_SUSPECT_SECONDS = 10  # of silence, once a trial has been lost as well
_INTERRUPTED_SECONDS = 2  # of silence, once the user wants to leave
_GIVE_UP_SECONDS = 10
_LEAVING_SECONDS = 30  # for Ray to let go after Ctrl-C
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_LONGEST_GAP = 2.0  # seconds between two readings of the clock. The watchdog reads it several times a second


class _Reply(enum.Enum):
    ANSWER = enum.auto()
    SILENCE = enum.auto()
    REFUSAL = enum.auto()


class Watchdog:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.clock = AwakeClock()
        self.death: RayDied | None = None
        self._say = say
        self._lock = threading.Lock()
        self._parts: dict[str, tuple[str, int]] = {}
        self._answered_at: dict[str, float] = {}
        self._kill_ray: Callable[[], None] | None = None
        self._interruption: Interrupted | None = None
        self._last_resort: threading.Timer | None = None

    @contextlib.contextmanager
    def watching(self, kill_ray: Callable[[], None] | None) -> Iterator[None]:
        """Interrupt the main thread if Ray dies, and raise `RayDied`. Only a Ray of our own comes with `kill_ray`."""
        context = ray.get_runtime_context()
        host, _, port = context.gcs_address.rpartition(":")
        node = next(node for node in ray.nodes() if node["NodeID"] == context.get_node_id())
        self._parts = {
            "head": (host.strip("[]"), int(port)),
            "raylet": (node["NodeManagerAddress"], node["NodeManagerPort"]),
        }
        self.clock.take_sleep()  # nobody read the clock while Ray started
        self._answered_at = dict.fromkeys(self._parts, self.clock.now())
        self._kill_ray = kill_ray
        is_over = threading.Event()
        with _signals_received() as received:
            thread = threading.Thread(target=self._watch, args=[is_over, threading.get_ident(), received], daemon=True)
            thread.start()
            try:
                try:
                    yield
                finally:  # the interrupt may land in here too
                    is_over.set()
                    thread.join()
            except (KeyboardInterrupt, Exception):
                self._note_signal(received())
                if self.death:
                    raise (self._interruption or self.death) from None
                if kill_ray and _Reply.SILENCE in map(_probe, self._parts.values()):
                    kill_ray()  # or shutting it down would wait for it
                raise

    def close(self) -> None:
        """Cancel the forced exit. Call it only once Ray is shut down, which may hang as well."""
        if self._last_resort:
            self._last_resort.cancel()

    def check(self) -> None:
        """Raise `RayDied` if Ray is dead. Call it before a worker's death is put down to its trial."""
        if part := self._dead_part(_SUSPECT_SECONDS):
            self._declare(part)
        if self.death:
            raise self.death

    def _declare(self, part: str) -> None:
        with self._lock:
            if self.death is None:
                self.death = RayDied(part)
                self._exit_after(_GIVE_UP_SECONDS)
                if self._kill_ray and _probe(self._parts[part]) is _Reply.SILENCE:
                    self._kill_ray()  # which frees the calls that wait for it

    def _note_signal(self, signal_number: int | None) -> None:
        if signal_number and not self.death and not self._interruption:
            self._interruption = Interrupted(signal_number)
            self._exit_after(_LEAVING_SECONDS)

    def _watch(self, is_over: threading.Event, caller: int, received: Callable[[], int | None]) -> None:
        polls = itertools.count()
        while not is_over.wait(_POLL_SECONDS):
            self.clock.now()  # which would take a long gap for sleep
            self._note_signal(received())
            if next(polls) % _POLLS_PER_PROBE and not self._interruption:
                continue
            if part := self._dead_part(_INTERRUPTED_SECONDS if self._interruption else _FROZEN_SECONDS):
                if is_over.wait(_POLL_SECONDS):  # Ctrl-C ends Ray too
                    return
                self._note_signal(received())
                self._declare(part)
                if caller == threading.main_thread().ident:
                    signal.pthread_kill(caller, signal.SIGINT)
                return

    def _dead_part(self, longest_silence: float) -> str | None:
        for part, address in self._parts.items():
            reply = _probe(address)
            patience = longest_silence if reply is _Reply.SILENCE else 0  # it may only be busy
            if part == "head" and self._kill_ray is None:
                patience = max(patience, _AWAY_SECONDS)
            if reply is _Reply.ANSWER:
                self._answered_at[part] = self.clock.now()
            elif self.clock.now() - self._answered_at[part] >= patience:
                return part
        return None

    def _exit_after(self, seconds: float) -> None:
        self.close()
        self._last_resort = threading.Timer(seconds, self._exit)
        self._last_resort.daemon = True
        self._last_resort.start()

    def _exit(self) -> None:
        """End the process, since the main thread is stuck inside Ray, where no signal reaches it."""
        if self._interruption:
            self._say("Ray does not let go, so it is left behind. The same command goes on from here.")
            os._exit(self._interruption.exit_code)
        self._say(f"Error: {self.death}")
        os._exit(RayDied.exit_code)


def _probe(address: tuple[str, int]) -> _Reply:
    """Ask a gRPC server for a reply. Connecting is not enough, as the system accepts for a frozen process too."""
    try:
        # A server with TLS hangs up, which is a reply too.
        with socket.create_connection(address, timeout=1) as connection, contextlib.suppress(ConnectionError):
            connection.sendall(_HTTP2_GREETING)
            connection.recv(1)
    except TimeoutError:
        return _Reply.SILENCE
    except OSError:
        return _Reply.REFUSAL
    return _Reply.ANSWER


@contextlib.contextmanager
def _signals_received() -> Iterator[Callable[[], int | None]]:
    """Yield a function that returns a SIGINT or SIGTERM that has come, even if the main thread cannot handle it."""
    reader, writer = socket.socketpair()

    def received() -> int | None:
        with contextlib.suppress(OSError):
            return next((number for number in reader.recv(64) if number in (signal.SIGINT, signal.SIGTERM)), None)
        return None

    with reader, writer, contextlib.ExitStack() as stack:
        reader.setblocking(False)
        writer.setblocking(False)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False))
        yield received


class AwakeClock:
    """A clock that stands still while the machine is suspended."""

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
        """Return the seconds for which the clock has stood still since the last call."""
        self.now()
        with self._lock:
            slept = self._slept
            self._slept = 0.0
            return slept
