"""Tell which GPUs a worker sees, and whether a trial uses them.

Whether a program uses its GPU is known only where `nvidia-smi` is installed.
"""

import math
import os
import subprocess
import sys
import time

import ray

from tuner.runtime.environment import is_slurm_job_without_gpus
from tuner.space.spec import Resources

_OTHER_GPU_LIBRARIES = ("jax", "tensorflow", "cupy")
_LEAST_USED_MEGABYTES = 100  # a process's CUDA context alone takes more
_POLL_SECONDS = 5
_LEAST_POLLS = 3  # at a program, whose memory is free again once it has ended


def hide_unwanted(resources: Resources) -> None:
    """Hide the GPUs under `resources.gpus: 0` and from a Slurm job that has none. Ray would show them all."""
    if resources.gpus == 0 or is_slurm_job_without_gpus():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        os.environ["HIP_VISIBLE_DEVICES"] = ""


def own_ids() -> list[str]:
    return [str(number) for number in ray.get_gpu_ids()]


def local_rank() -> int:
    """Return the index of the worker's GPU among those that it sees. That is 0, unless Ray was told to hide none."""
    own = own_ids()
    if not own:
        return 0
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return int(own[0]) if "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES" in os.environ else 0
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    return visible.index(own[0]) if own[0] in visible else 0


class GpuUse:
    """A record of whether a worker's trials have been seen on the GPU that they reserve."""

    def __init__(self, is_program: bool) -> None:
        self._is_program = is_program
        self._ids = own_ids()
        self._is_seen = False
        self._empty_polls = 0
        self._polled_at = -math.inf

    def poll(self) -> None:
        """Check the GPU's memory for signs of use. Call it now and then, while a trial runs."""
        if self._is_seen or not self._ids or time.monotonic() < self._polled_at + _POLL_SECONDS:
            return
        self._polled_at = time.monotonic()
        megabytes = _megabytes_used(self._ids)
        if megabytes is None:
            return
        if megabytes >= _LEAST_USED_MEGABYTES:
            self._is_seen = True
        else:
            self._empty_polls += 1

    def is_idle(self) -> bool:
        """Whether the GPU is known to have gone unused. Call it after an epoch."""
        if not self._is_program:
            if _has_torch_used_a_gpu():
                self._is_seen = True
            self.poll()  # it may have a child process on the GPU
        if self._is_seen or not self._ids:
            return False
        if self._is_program or any(name in sys.modules for name in _OTHER_GPU_LIBRARIES):
            return self._empty_polls >= _LEAST_POLLS
        return True


def _has_torch_used_a_gpu() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.max_memory_allocated())


def _megabytes_used(ids: list[str]) -> int | None:
    words = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id={','.join(ids)}"]
    try:
        return max(map(int, subprocess.check_output(words, stderr=subprocess.DEVNULL, timeout=10).split()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
