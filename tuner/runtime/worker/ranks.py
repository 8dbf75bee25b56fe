"""Data-parallel trials. Rank 0 is the Tune trainable; the others are actors in its placement group."""

import contextlib
import os
import socket
from collections.abc import Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment, Crashed, DiskFull, Ending, Failed, Killed, Returned
from tuner.runtime.worker.attempt import Attempt
from tuner.runtime.worker.process import WorkerProcess

_STOP_SECONDS = 5
_GRAVEST_FIRST = [DiskFull, Killed, Crashed, Failed, Returned]


@contextlib.contextmanager
def _process_group(rank: int, size: int, address: tuple[str, int], listener: int | None = None) -> Iterator[None]:
    from tuner.training import ranks

    # Ray shows each worker only its own GPU, so that one is always number 0.
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK="0")
    os.environ.update(MASTER_ADDR=address[0], MASTER_PORT=str(address[1]))
    has_whole_gpu = ray.util.get_current_placement_group().bundle_specs[0].get("GPU", 0) >= 1  # NCCL cannot share one
    with ranks.joined(has_whole_gpu, ranks.store_at(address, rank, size, listener)):
        yield


class Rank:
    """The actor of a rank above 0."""

    def __init__(self, job: Job, rank: int) -> None:
        self._process = WorkerProcess(job)
        self._rank = rank
        self._size = job.spec.resources.workers
        self._attempt: Attempt | None = None

    def run(self, assignment: Assignment, address: tuple[str, int]) -> Ending:
        self._attempt = Attempt(self._process, assignment, self._rank)
        return self._attempt.run(_process_group(self._rank, self._size, address))

    def stop(self) -> None:
        if self._attempt:
            self._attempt.stop()


class RankGroup:
    """Rank 0's hold on the other ranks."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._size = job.spec.resources.workers
        self._placement_group = ray.util.get_current_placement_group()
        self._actors = {rank: self._start(rank) for rank in range(1, self._size)}
        self._calls: list[Any] = []
        self._had_failure = False

    def _start(self, rank: int) -> Any:
        bundle = self._placement_group.bundle_specs[rank]
        options = {"num_cpus": bundle["CPU"], "num_gpus": bundle.get("GPU", 0), "max_concurrency": 2}
        placement = PlacementGroupSchedulingStrategy(self._placement_group, placement_group_bundle_index=rank)
        return ray.remote(Rank).options(scheduling_strategy=placement, **options).remote(self._job, rank)

    def run(self, attempt: Attempt) -> Ending:
        """Train on all ranks. If several fail, the cause is the one that did not merely lose its peers."""
        host = ray.util.get_node_ip_address()
        # A socket of our own: the port is this trial's alone, and torch would listen on every interface.
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address = listener.getsockname()[:2]
        self._had_failure = False
        self._calls = [actor.run.remote(attempt.assignment, address) for actor in self._actors.values()]
        own = attempt.run(self._as_first_rank(attempt, address, listener.detach()))
        ran_to_its_end = isinstance(own, Returned) and not attempt.stopped.is_set()
        timeout = None if ran_to_its_end else _STOP_SECONDS
        ready, late = ray.wait(self._calls, num_returns=len(self._calls), timeout=timeout)
        for rank, call in enumerate(self._calls, 1):
            if call in late or isinstance(_ending_of(call), Killed | Crashed):
                ray.kill(self._actors[rank])
                self._actors[rank] = self._start(rank)
        self._calls = []
        return min([own, *map(_ending_of, ready)], key=_cause_first)

    @contextlib.contextmanager
    def _as_first_rank(self, attempt: Attempt, address: tuple[str, int], listener: int) -> Iterator[None]:
        with _process_group(0, self._size, address, listener):
            try:
                yield
            finally:
                if attempt.stopped.is_set():  # told before the group breaks, they leave without a traceback
                    stops = [actor.stop.remote() for actor in self._actors.values()]
                    ray.wait(stops, num_returns=len(stops), timeout=_STOP_SECONDS)

    def failure(self) -> Ending | None:
        """Another rank's failure, once rank 0 has had a heartbeat's time to notice it, and is stuck."""
        calls = self._calls
        ready = ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else []
        failures = [ending for ending in map(_ending_of, ready) if not isinstance(ending, Returned)]
        is_stuck = self._had_failure
        self._had_failure = bool(failures)
        return min(failures, key=_cause_first) if failures and is_stuck else None

    def kill(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)


def _ending_of(call: Any) -> Ending:
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        return Crashed(f"a rank died: {str(error).splitlines()[0]}")


def _cause_first(ending: Ending) -> tuple[int, bool]:
    reason = "" if isinstance(ending, Returned) else ending.reason.lower()
    only_lost_its_peers = any(word in reason for word in ("gloo", "nccl", "connection"))
    return _GRAVEST_FIRST.index(type(ending)), only_lost_its_peers
