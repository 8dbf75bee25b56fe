"""Measure the CPU time of a command and of every process that comes of it.

`getrusage` would miss most of a search: nobody waits for Ray's workers, so their time is added to no parent's.
Each process is therefore read as it runs, and what it uses after its last reading is lost.
"""

import contextlib
import os
import subprocess
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_POLL_SECONDS = 0.05
# The first whose text is in a command line names the process. The raylet's holds those of agents and workers too.
_KINDS = (
    ("/gcs_server", "Ray's head and raylet"),
    ("/raylet/raylet", "Ray's head and raylet"),
    ("ray::DashboardAgent", "Ray's agents and monitors"),
    ("ray::RuntimeEnvAgent", "Ray's agents and monitors"),
    ("ray::", "workers"),
    ("default_worker.py", "workers"),
    ("ray-dashboard", "Ray's dashboard"),
    ("/dashboard.py", "Ray's dashboard"),
    ("agent.py", "Ray's agents and monitors"),
    ("/runtime_env/agent/", "Ray's agents and monitors"),
    ("monitor.py", "Ray's agents and monitors"),
    ("tuner.runtime.function", "import check"),
    ("tuner.views.live", "live page"),
    ("reaper.py", "reapers"),
)


@dataclass
class _Reading:
    process: psutil.Process
    kind: str
    seconds: float = 0.0


class _Family:
    """The processes that descend from one, or that have its marker in their environment."""

    def __init__(self, root: int, marker: str) -> None:
        self.readings = [_Reading(psutil.Process(root), "driver")]
        self.running = {root: self.readings[0]}
        self._marker = marker
        self._seen = {root}

    def read(self) -> None:
        pids = set(psutil.pids())
        for pid in sorted(pids - self._seen):
            with contextlib.suppress(psutil.Error):
                self._adopt(psutil.Process(pid))
        self._seen = pids
        for pid, reading in list(self.running.items()):
            try:
                times = reading.process.cpu_times()
                reading.seconds = times.user + times.system
                if reading.kind != "programs":  # which has its worker's command line until it has started
                    reading.kind = _kind_of(reading.process) or reading.kind
            except psutil.Error:
                del self.running[pid]

    def _adopt(self, process: psutil.Process) -> None:
        parent = self.running.get(process.ppid())
        if parent is None and self._marker not in process.environ():
            return
        kind = parent.kind if parent else "others"
        reading = _Reading(process, "programs" if kind == "workers" else kind)
        self.readings.append(reading)
        self.running[process.pid] = reading


def _kind_of(process: psutil.Process) -> str | None:
    command = " ".join(process.cmdline())
    return next((kind for text, kind in _KINDS if text in command), None)


def cpu_seconds(command: Sequence[str], folder: Path, log: Path) -> dict[str, float]:
    """Run the command on one thread, until all its processes have ended. Return their CPU seconds by kind."""
    marker = f"CPU_METER_{uuid.uuid4().hex}"
    environment = os.environ | {marker: "1", "OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
    with log.open("w") as output:
        root = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    family = _Family(root.pid, marker)
    while family.running:
        time.sleep(_POLL_SECONDS)
        family.read()
        root.poll()
    if root.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with status {root.returncode}:\n{log.read_text()[-2000:]}")
    seconds: dict[str, float] = defaultdict(float)
    for reading in family.readings:
        seconds[reading.kind] += reading.seconds
    return seconds
