"""A worker process as the home of one trial after another: its logs, its threads, and a clean slate for each."""

import contextlib
import gc
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import threadpoolctl
from ray import cloudpickle

from tuner.runtime import function, reaper
from tuner.runtime.job import Job
from tuner.training.tasks import SCRATCH_VARIABLE

_TRIAL_VARIABLE = "TUNER_TRIAL"
_SHARED_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver", "torch_shm_manager")


class Host:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.scratch = Path(tempfile.mkdtemp(prefix="tuner-", dir=os.environ.get(SCRATCH_VARIABLE)))
        self._watching = reaper.watching([str(self.scratch)], grace=2, owns_children=True)
        os.environ[self._watching.__enter__()] = "1"
        os.environ.setdefault(SCRATCH_VARIABLE, str(self.scratch))
        self._threads = job.spec.resources.threads
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ[name] = str(self._threads)
        threadpoolctl.threadpool_limits(self._threads)  # for the libraries that Ray has already loaded
        self.ray_log = os.fdopen(os.dup(1), "wb", buffering=0)
        """The file that the dashboard shows."""
        self._function: function.Function | BaseException | None = None
        try:
            job.enter(self.scratch)
            self._function = self._load()
        except BaseException as error:  # it becomes the trial's failure; raised here it would look like a dead worker
            self._function = error

    def _load(self) -> function.Function | None:
        if self.job.function:
            return cloudpickle.loads(self.job.function)
        if self.job.spec.task:
            from tuner.training.trainer import train

            return train
        return function.load(self.job.spec.train) if self.job.spec.train else None

    def function(self) -> "function.Function | None":
        if isinstance(self._function, BaseException):
            raise self._function
        return self._function

    def log_path(self, name: str) -> Path:
        """In the run folder if this node reaches it."""
        folder = self.job.run_path / "logs" if self.job.sees_run_folder() else self.scratch
        folder.mkdir(exist_ok=True)
        return folder / f"{name}.log"

    @contextlib.contextmanager
    def trial(self, name: str, seed: int) -> Iterator[None]:
        """Send all output to the trial's log, and undo afterwards what one trial could leave to the next."""
        environment, began = dict(os.environ), time.monotonic()
        children = set(psutil.Process().children())
        streams = sys.stdout, sys.stderr
        with self.log_path(name).open("ab") as log:
            for stream, descriptor in zip(streams, (1, 2), strict=True):
                stream.flush()
                os.dup2(log.fileno(), descriptor)
        os.environ[_TRIAL_VARIABLE] = mark = f"{name}@{os.getpid()}"
        os.chdir(self.job.folder)
        random.seed(seed)
        np.random.seed(seed)
        torch: Any = sys.modules.get("torch")
        if torch:
            dtype = torch.get_default_dtype()
            torch.set_num_threads(self._threads)
            torch.manual_seed(seed)
        try:
            yield
        finally:
            left = set(reaper.marked(_TRIAL_VARIABLE, mark))
            for child in set(psutil.Process().children()) - children:
                with contextlib.suppress(psutil.Error):
                    left |= {child, *child.children(recursive=True)}
            reaper.end(process for process in left if not _is_shared_helper(process))
            sys.stdout, sys.stderr = streams
            for stream, descriptor in zip(streams, (1, 2), strict=True):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
                os.dup2(self.ray_log.fileno(), descriptor)
            os.environ.clear()
            os.environ.update(environment)
            if time.monotonic() - began > 2:  # a full collection takes longer than a short trial
                gc.collect()
            if torch:
                torch.set_default_dtype(dtype)
                torch.cuda.empty_cache()


def _is_shared_helper(process: psutil.Process) -> bool:
    """Python and torch start these once for a process, and expect them to last."""
    try:
        return any(helper in " ".join(process.cmdline()) for helper in _SHARED_HELPERS)
    except psutil.Error:
        return False
