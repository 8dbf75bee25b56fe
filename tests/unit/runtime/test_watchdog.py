"""Ray's death is reported as that, whatever the driver was doing when it was noticed."""

import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
import ray

from tuner.errors import RayDied, TunerError
from tuner.runtime.driver.local import local_ray
from tuner.runtime.driver.watchdog import Watchdog


class SlowWatchdog(Watchdog):
    """Leaves the driver time to fail on its own, between noticing the death and interrupting it."""

    def __init__(self):
        super().__init__(say=print)
        self.has_noticed = threading.Event()

    def _declare(self, part):
        self.has_noticed.set()
        time.sleep(0.2)
        super()._declare(part)


@pytest.fixture
def dead_ray(monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        host, port = unanswered.getsockname()
        context = SimpleNamespace(gcs_address=f"{host}:{port}", get_node_id=lambda: "only")
        node = {"NodeID": "only", "NodeManagerAddress": host, "NodeManagerPort": port}
        monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
        monkeypatch.setattr(ray, "nodes", lambda: [node])
        yield


def test_a_death_noticed_while_the_driver_fails_is_not_taken_for_ctrl_c(dead_ray):
    watchdog = SlowWatchdog()
    try:
        with pytest.raises((RayDied, KeyboardInterrupt)) as caught, watchdog.watching(kill_ray=lambda: None):
            watchdog.has_noticed.wait(30)
            raise ConnectionError("one of Ray's own calls gave up")
    finally:
        watchdog.close()
    assert caught.type is RayDied


@pytest.mark.parametrize(
    ("name", "replacement", "words"),
    [
        ("ray._private.services.get_node_ip_address", lambda: "192.0.2.1", "listen on the network"),
        ("tuner.runtime.ray_private.declare_no_cloud", lambda home: None, "cloud metadata"),
    ],
)
def test_a_ray_that_might_reach_out_is_not_started(monkeypatch, name, replacement, words):
    monkeypatch.setattr(name, replacement)
    monkeypatch.setattr(ray, "init", lambda **options: pytest.fail("it was started"))
    with pytest.raises(TunerError, match=words), local_ray(dashboard=False, threads=1, verbose=False, say=print):
        pass


def test_two_signals_at_once_skip_no_clean_up():
    """As when SIGTERM ends Ray too, and the watchdog's SIGINT follows, both during one call into Ray."""
    code = """if True:
        import contextlib, signal
        from tuner.runtime.environment import on_signals

        both = (signal.SIGINT, signal.SIGTERM)
        with contextlib.suppress(KeyboardInterrupt), on_signals(), contextlib.ExitStack() as stack:
            stack.callback(print, "cleaned up")
            signal.pthread_sigmask(signal.SIG_BLOCK, both)
            for number in both:
                signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, both)
            print("not interrupted")
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "cleaned up\n"
