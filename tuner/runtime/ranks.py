"""Data-parallel trials. Rank 0 is the Tune trainable; the others are actors in its placement group."""

import contextlib
import os
import socket
from collections.abc import Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tuner.runtime.attempt import Attempt, Message, Order
from tuner.runtime.host import Host
from tuner.runtime.job import Job

_STOP_SECONDS = 5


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
    def __init__(self, job: Job, rank: int) -> None:
        self._host, self._rank = Host(job), rank
        self._attempt: Attempt | None = None

    def run(self, order: Order, address: tuple[str, int]) -> Message:
        self._attempt = Attempt(self._host, order, self._rank)
        return self._attempt.run(_process_group(self._rank, self._host.job.spec.resources.workers, address))

    def stop(self) -> None:
        if self._attempt:
            self._attempt.stop()


class Team:
    def __init__(self, job: Job) -> None:
        self._job, self._group = job, ray.util.get_current_placement_group()
        self._runs: list[Any] = []
        self._failed_before = False
        self.helpers = [self._start(rank) for rank in range(1, job.spec.resources.workers)]

    def _start(self, rank: int) -> Any:
        bundle = self._group.bundle_specs[rank]
        options = {"num_cpus": bundle["CPU"], "num_gpus": bundle.get("GPU", 0), "max_concurrency": 2}
        placement = PlacementGroupSchedulingStrategy(self._group, placement_group_bundle_index=rank)
        return ray.remote(Rank).options(scheduling_strategy=placement, **options).remote(self._job, rank)

    def run(self, attempt: Attempt) -> Message:
        """Train on all ranks. If several fail, the cause is the one that did not merely lose its peers."""
        host = ray.util.get_node_ip_address()
        # A socket of our own: the port is this trial's alone, and torch would listen on every interface.
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address = listener.getsockname()[:2]
        self._failed_before = False
        self._runs = [helper.run.remote(attempt.order, address) for helper in self.helpers]
        own = attempt.run(self._as_first_rank(attempt, address, listener.detach()))
        is_whole = own.kind == "done" and not attempt.stopped.is_set()
        ready, late = ray.wait(self._runs, num_returns=len(self._runs), timeout=None if is_whole else _STOP_SECONDS)
        endings = [own, *map(_ending, ready)]
        for index, run in enumerate(self._runs):
            if run in late or _ending(run).kind == "lost":
                ray.kill(self.helpers[index])
                self.helpers[index] = self._start(index + 1)
        self._runs = []
        return min(endings, key=_blame_order)

    @contextlib.contextmanager
    def _as_first_rank(self, attempt: Attempt, address: tuple[str, int], listener: int) -> Iterator[None]:
        with _process_group(0, len(self.helpers) + 1, address, listener):
            try:
                yield
            finally:
                if attempt.stopped.is_set():  # told before the group breaks, they leave without a traceback
                    stops = [helper.stop.remote() for helper in self.helpers]
                    ray.wait(stops, num_returns=len(stops), timeout=_STOP_SECONDS)

    def failure(self) -> Message | None:
        """Another rank's failure, once rank 0 has had a heartbeat's time to notice it, and is stuck."""
        runs = self._runs
        ready = ray.wait(runs, num_returns=len(runs), timeout=0)[0] if runs else []
        failures = [ending for ending in map(_ending, ready) if ending.kind != "done"]
        is_stuck, self._failed_before = self._failed_before, bool(failures)
        return min(failures, key=_blame_order) if failures and is_stuck else None


def _ending(run: Any) -> Message:
    try:
        return ray.get(run)
    except ray.exceptions.RayError as error:
        return Message("lost", reason=f"a rank died: {str(error).splitlines()[0]}")


def _blame_order(ending: Message) -> tuple[int, bool]:
    is_echo = any(word in ending.reason.lower() for word in ("gloo", "nccl", "connection"))
    return ["full", "lost", "failed", "done"].index(ending.kind), is_echo
