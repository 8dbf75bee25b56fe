"""Each fault, as done to a running search. One returns how the driver is to end, or None if it is to go on."""

import contextlib
import json
import os
import random
import re
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tuner.errors import InputError
from tuner.steering import client
from tuner.steering.requests import Add


@dataclass
class Target:
    driver: psutil.Popen
    folder: Path
    draw: random.Random
    granted: list[float] = field(default_factory=list)
    """The x of each request that was answered with a yes."""
    missed_moment: bool = False

    @property
    def events(self) -> Path:
        return self.folder / "out/events.jsonl"

    def wait_for(self, has_come: Callable[[], object], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.driver.poll() is None and time.monotonic() < deadline:
            if has_come():
                return True
            time.sleep(0.001)
        return False


def kill_driver(target: Target) -> str:
    with contextlib.suppress(psutil.Error):
        target.driver.kill()
    return "kill -9"


def signal_group(target: Target, number: signal.Signals) -> str:
    """Ctrl-C and a scheduler's SIGTERM reach Ray's processes too."""
    os.killpg(target.driver.pid, number)
    return number.name


def kill_worker(target: Target) -> None:
    pid = int((target.folder / "started").read_text().split()[-1])
    for process in target.driver.children(recursive=True):
        if process.pid == pid:
            process.kill()


def kill_part_of_ray(target: Target, name: str) -> str:
    next(child for child in target.driver.children() if child.name() == name).kill()
    return "Ray"


def fill_disk(target: Target) -> str:
    """No file of the driver may grow past a few bytes more than the record has, or past nothing."""
    size = target.events.stat().st_size + 20 if target.events.exists() else 1000
    most = target.draw.choice([0, size])
    target.driver.rlimit(psutil.RLIMIT_FSIZE, (most, most))
    return "disk"


def tear_write(target: Target) -> str:
    """What a power cut leaves of a last line: its start, or its end after zeros."""
    kill_driver(target)
    target.driver.wait()
    line = target.events.read_bytes().splitlines(keepends=True)[-1]
    cut = target.draw.randrange(1, len(line))
    with target.events.open("ab") as file:
        file.write(target.draw.choice([line[:cut], bytes(cut) + line[cut:]]))
    return "kill -9"


def kill_at_event(target: Target, is_wanted: Callable[[dict[str, object], set[object]], bool]) -> str:
    """`is_wanted` is given each new event, and the trials that were paused before it."""
    paused: set[object] = set()
    with target.events.open("rb") as file:

        def is_among_new() -> bool:
            found = False
            for line in re.findall(rb"(?m)^{.*}$", file.read()):
                event = json.loads(line)
                found |= is_wanted(event, paused)
                (paused.add if event["event"] == "pause" else paused.discard)(event.get("trial"))
            return found

        is_among_new()
        target.missed_moment = not target.wait_for(is_among_new, 15)
    return kill_driver(target)


def kill_in_request(target: Target) -> str:
    x = target.draw.random()

    def ask() -> None:
        with contextlib.suppress(InputError):
            client.send(target.folder / "out", Add({"x": x}), "benchmark")
            target.granted.append(x)

    asker = threading.Thread(target=ask)
    asker.start()
    time.sleep(target.draw.uniform(0, 0.2))
    kill_driver(target)
    asker.join()
    return "kill -9"


OF_BOTH: dict[str, Callable[[Target], str | None]] = {
    "driver": kill_driver,
    "SIGTERM": lambda target: signal_group(target, signal.SIGTERM),
    "SIGINT": lambda target: signal_group(target, signal.SIGINT),
    "worker": kill_worker,
    "raylet": lambda target: kill_part_of_ray(target, "raylet"),
    "head": lambda target: kill_part_of_ray(target, "gcs_server"),
    "full disk": fill_disk,
}
OF_TUNER_ALONE: dict[str, Callable[[Target], str | None]] = {
    "torn write": tear_write,
    "pause": lambda target: kill_at_event(target, lambda event, _: event["event"] == "pause"),
    "promotion": lambda target: kill_at_event(
        target, lambda event, paused: event["event"] == "restart" and event["trial"] in paused
    ),
    "request": kill_in_request,
}
