"""The ranks of one attempt start, stop and leave together. With NCCL, a rank that does so alone hangs the rest.

If the other ranks never report, they cannot learn of a stop, so each early stop costs new workers.
"""

import contextlib
import math
import os
import time
from types import TracebackType
from typing import Any

import ray

from tuner.runtime.worker import devices

_POLL_SECONDS = 0.005
_STRAGGLER_SECONDS = 3  # for the others to follow a rank that was stopped, or raised
_LAST_WORK_SECONDS = 60  # for the others once rank 0 has returned. They may be waiting for it in a collective
# These are keys in the store that the ranks share.
_EPOCHS = "tuner/epochs"  # that the driver has let the trial go on from
_CALLED_OFF = "tuner/called off"
_LEFT = "tuner/left"
_FIRST_HAS_LEFT = "tuner/first has left"
_GONE = "tuner/gone"


class Rendezvous:
    """Inside this context manager, the rank is in torch's process group."""

    def __init__(self, rank: int, size: int, address: tuple[str, int], listener: int | None = None) -> None:
        """Prepare to join the store at `address`. Rank 0 serves it on `listener`, a socket that is already open."""
        self.rank = rank
        self.is_broken = False
        """Whether some rank did not leave. The group then cannot be ended, so all its processes must be."""
        self._size = size
        self._address = address
        self._listener = listener
        self._store: Any = None
        self._epochs = 0

    def __enter__(self) -> None:
        from tuner.training import ranks

        self.is_broken = True  # until all have left
        host, port = self._address
        os.environ.update(RANK=str(self.rank), WORLD_SIZE=str(self._size), LOCAL_RANK=str(devices.local_rank()))
        os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
        # Lightning goes by RANK only if it takes the launcher for torchrun.
        os.environ.update(TORCHELASTIC_RUN_ID=str(port), GROUP_RANK=str(self.rank), NODE_RANK=str(self.rank))
        self._store = ranks.store_at(self._address, self.rank, self._size, self._listener)
        reserved = ray.util.get_current_placement_group().bundle_specs[0].get("GPU", 0)
        ranks.join(use_nccl=reserved >= 1, store=self._store)  # NCCL cannot share a GPU

    def goes_on(self) -> bool:
        """Whether the trial goes on after an epoch. Rank 0 has the driver's answer, and the others wait for it."""
        self._epochs += 1
        if self.rank == 0:
            self._store.add(_EPOCHS, 1)
            return True
        while self._count(_EPOCHS) < self._epochs:
            has_first_left = self._count(_FIRST_HAS_LEFT)
            if self._count(_CALLED_OFF):
                return False
            if has_first_left:  # its function made fewer reports, and returned
                break
            time.sleep(_POLL_SECONDS)
        return True

    def call_off(self) -> None:
        self._store.add(_CALLED_OFF, 1)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        from tuner.training import ranks

        with contextlib.suppress(RuntimeError):  # the store went with rank 0
            if error and self.rank == 0:
                self.call_off()
            self._store.add(_FIRST_HAS_LEFT, int(self.rank == 0))
            self._store.add(_LEFT, 1)
            seconds = _STRAGGLER_SECONDS if error else self._patience()
            if self._all_come(_LEFT, seconds):
                ranks.leave()
                self._store.add(_GONE, 1)
                self.is_broken = self.rank == 0 and not self._all_come(_GONE, _STRAGGLER_SECONDS)  # it holds the store
        self._store = None

    def _patience(self) -> float:
        """Return how long a rank that is done waits for the rest. Rank 0 may score and save long after the others."""
        return _LAST_WORK_SECONDS if self.rank == 0 else math.inf

    def _all_come(self, key: str, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._count(key) < self._size:
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _count(self, key: str) -> int:
        return self._store.add(key, 0)
