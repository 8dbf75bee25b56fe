"""In a data-parallel trial, rank 0 is the Tune trainable, and the other ranks are actors in its placement group."""

import socket
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tuner.errors import shows
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment, Crashed, DiskFull, Exit, Failed, Killed, Returned, StorageFailed
from tuner.runtime.worker.attempt import Attempt
from tuner.runtime.worker.process import WorkerProcess
from tuner.runtime.worker.rendezvous import Rendezvous

_BROKEN_SECONDS = 1  # for the other ranks to say how they ended, if the group is broken
_CLEAN_UP_SECONDS = 30
_GRAVEST_FIRST = [DiskFull, StorageFailed, Killed, Crashed, Failed, Returned]


class Rank:
    """The actor that runs one rank above 0."""

    def __init__(self, job: Job, rank: int) -> None:
        self._process = WorkerProcess(job)
        self._rank = rank
        self._size = job.spec.resources.workers

    def run(self, assignment: Assignment, address: tuple[str, int]) -> tuple[Exit, bool]:
        """Run this rank of an attempt. Return how it ended, and whether this process must now be replaced."""
        ending = Attempt(self._process, assignment, Rendezvous(self._rank, self._size, address)).run()
        return ending, self._process.needs_replacing


class RankGroup:
    """Rank 0 controls the other ranks through this group. If one must be replaced, all are."""

    def __init__(self, process: WorkerProcess) -> None:
        self._process = process
        self._size = process.job.spec.resources.workers
        self._placement_group = ray.util.get_current_placement_group()
        self._actors = [self._start(rank) for rank in range(1, self._size)]
        self._address = ("", 0)
        self._calls: list[Any] = []
        self._had_failure = False

    def _start(self, rank: int) -> Any:
        bundle = self._placement_group.bundle_specs[rank]
        placement = PlacementGroupSchedulingStrategy(self._placement_group, placement_group_bundle_index=rank)
        options = {"num_cpus": bundle["CPU"], "num_gpus": bundle.get("GPU", 0), "scheduling_strategy": placement}
        return ray.remote(Rank).options(**options).remote(self._process.job, rank)

    def new_rendezvous(self) -> Rendezvous:
        host = ray.util.get_node_ip_address()
        # A socket of our own: the port is this trial's alone, and torch would listen on every interface.
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._address = listener.getsockname()[:2]
        return Rendezvous(0, self._size, self._address, listener.detach())

    def run(self, attempt: Attempt) -> Exit:
        """Train on all ranks. If several fail, the cause is the one that did not merely lose its peers."""
        self._had_failure = False
        self._calls = [actor.run.remote(attempt.assignment, self._address) for actor in self._actors]
        own = attempt.run()
        timeout = _BROKEN_SECONDS if self._process.needs_replacing else _CLEAN_UP_SECONDS
        others = self._endings(timeout)
        if len(others) < len(self._actors):
            self._process.mark_for_replacement()
        self._calls = []
        return min([own, *others], key=_cause_first)

    def failure(self) -> Exit | None:
        """Return another rank's failure, once rank 0 has had a heartbeat's time to notice it and is stuck."""
        failures = [ending for ending in self._endings(timeout=0) if not isinstance(ending, Returned)]
        is_stuck = self._had_failure and bool(failures)
        self._had_failure = bool(failures)
        if not is_stuck:
            return None
        self._process.mark_for_replacement()
        return min(failures, key=_cause_first)

    def _endings(self, timeout: float) -> list[Exit]:
        """Return the endings of the other ranks that end within the timeout."""
        calls = self._calls  # `run` replaces the list, on another thread
        if not calls:
            return []
        ready, _ = ray.wait(calls, num_returns=len(calls), timeout=timeout)
        endings = []
        for call in ready:
            try:
                ending, needs_replacing = ray.get(call)
            except ray.exceptions.RayError as error:
                ending = Crashed(f"a rank died: {str(error).splitlines()[0]}")
                needs_replacing = True
            if needs_replacing:
                self._process.mark_for_replacement()
            endings.append(ending)
        return endings

    def kill(self) -> None:
        for actor in self._actors:
            ray.kill(actor)


def _cause_first(ending: Exit) -> tuple[int, bool]:
    only_lost_its_peers = not isinstance(ending, Returned) and shows("lost peer", ending.reason)
    return _GRAVEST_FIRST.index(type(ending)), only_lost_its_peers
