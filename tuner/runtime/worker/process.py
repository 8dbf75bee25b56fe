"""Load the function once in a worker's process, and give each trial its own log and a clean slate."""

import contextlib
import gc
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import psutil
from ray import cloudpickle

from tuner import collector
from tuner.record.sources import is_library
from tuner.reports.logs.epochs import KnownFormat
from tuner.runtime import reaper
from tuner.runtime.command.reuse import Shelf
from tuner.runtime.environment import temp_root
from tuner.runtime.function import Function, hide_arguments, load
from tuner.runtime.job import Job
from tuner.runtime.ports import claimed_port
from tuner.runtime.worker import devices
from tuner.runtime.worker.libraries import Libraries
from tuner.runtime.worker.trackers import hook_trackers
from tuner.training.data.cache import SCRATCH_VARIABLE

_TRIAL_VARIABLE = "TUNER_TRIAL"
_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"),
    # Lightning reads these.
    *("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"),
)
_SHARED_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver", "torch_shm_manager")
_SHORT_TRIAL_SECONDS = 2  # a full garbage collection would take a good part of it


class WorkerProcess:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.scratch = Path(tempfile.mkdtemp(prefix="tuner-", dir=os.environ.get(SCRATCH_VARIABLE) or temp_root()))
        self.ray_log = os.fdopen(os.dup(1), "wb", buffering=0)
        """The file that the Ray dashboard shows for this worker."""
        self._lifetime = contextlib.ExitStack()  # never closed: the reaper acts when this process ends
        watching = reaper.watching([str(self.scratch)], reaper.GRACE_SECONDS, owns_children=True)
        marker = self._lifetime.enter_context(watching)
        os.environ[marker] = "1"
        os.environ.setdefault(SCRATCH_VARIABLE, str(self.scratch))
        devices.hide_unwanted(job.spec.resources)
        self._needs_replacing = False
        self.libraries = Libraries(job.spec.resources.threads)
        hook_trackers()
        self.known_format = KnownFormat()
        self.shelf = Shelf()
        self._modules = set(sys.modules)
        self._function: Function | None = None
        self._load_error: BaseException | None = None
        output = self.scratch / "import.log"
        try:
            job.enter(self.scratch)
            hide_arguments(job.spec.train or "")
            with self._output_to(output):
                self._function = self._load()
        except BaseException as error:  # it becomes the trial's failure; raised here it would look like a dead worker
            self._load_error = error
        with contextlib.suppress(OSError):
            self.ray_log.write(job.masker.mask(output.read_bytes()))

    @collector.seldom()
    def _load(self) -> Function | None:
        if self.job.function:
            return cloudpickle.loads(self.job.function)
        if self.job.spec.task:
            from tuner.training.trainer import train

            return train
        return load(self.job.spec.train) if self.job.spec.train else None

    def function(self) -> Function | None:
        """Return the training function, or None if the trials are programs."""
        if self._load_error:
            raise self._load_error
        return self._function

    def new_modules(self) -> list[str]:
        """Return the files of the user's modules that a function has imported since the last call."""
        if self.job.spec.task or len(sys.modules) == len(self._modules):
            return []
        modules = sys.modules.copy()
        new = [
            vars(module).get("__file__")
            for name, module in modules.items()
            if name not in self._modules and isinstance(module, ModuleType)
        ]
        self._modules = set(modules)
        return [os.path.realpath(file) for file in new if file and file.endswith(".py") and not is_library(file)]

    def mark_for_replacement(self) -> None:
        self._needs_replacing = True

    @property
    def needs_replacing(self) -> bool:
        """Whether a trial has left this process unfit for another."""
        return self._needs_replacing or self.libraries.is_device_broken

    def log_path(self, name: str) -> Path:
        """Return the path of a trial's log, which is in the run folder if this node reaches it."""
        folder = self.job.run_path / "logs" if self.job.sees_run_folder() else self.scratch
        folder.mkdir(exist_ok=True)
        return folder / f"{name}.log"

    @contextlib.contextmanager
    def trial(self, name: str, seed: int) -> Iterator[None]:
        """Send all output to the trial's log, and undo afterwards what one trial could leave to the next."""
        os.chdir(self.job.folder)
        hide_arguments(self.job.spec.train or "")
        with (
            self.libraries.fresh(seed),
            _garbage_collected(),
            _environment_restored(),
            self._output_to(self.log_path(name)),
            claimed_port() as port,
            _children_ended(name, self.shelf),
        ):
            _stand_alone(str(port))
            yield

    @contextlib.contextmanager
    def _output_to(self, path: Path) -> Iterator[None]:
        """Redirect output to the file by descriptor, so that C code and child processes write there too."""
        streams = {1: sys.stdout, 2: sys.stderr}
        with path.open("ab") as log:
            for descriptor, stream in streams.items():
                stream.flush()
                os.dup2(log.fileno(), descriptor)
        try:
            yield
        finally:
            sys.stdout, sys.stderr = streams.values()
            for descriptor, stream in streams.items():
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
                os.dup2(self.ray_log.fileno(), descriptor)


def _stand_alone(port: str) -> None:
    """Give the trial a torch port of its own, and clear any rank that a launcher gave the driver.

    Trials that share a machine must not all take torch's usual port.
    """
    for name in _RANK_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, PET_MASTER_PORT=port)  # the last is torchrun's


@contextlib.contextmanager
def _garbage_collected() -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        if time.monotonic() - began > _SHORT_TRIAL_SECONDS:
            gc.collect()


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextlib.contextmanager
def _children_ended(name: str, shelf: Shelf) -> Iterator[None]:
    earlier_children = set(psutil.Process().children())
    marker = f"{name}@{os.getpid()}"
    os.environ[_TRIAL_VARIABLE] = marker
    try:
        yield
    finally:
        left = set(reaper.marked(_TRIAL_VARIABLE, marker))
        for child in set(psutil.Process().children()) - earlier_children:
            with contextlib.suppress(psutil.Error):
                left |= {child, *child.children(recursive=True)}
        reaper.end(process for process in left - shelf.processes() if not _is_shared_helper(process))


def _is_shared_helper(process: psutil.Process) -> bool:
    """Whether it is a helper that Python or torch starts once for a process, and expects to last."""
    try:
        return any(helper in " ".join(process.cmdline()) for helper in _SHARED_HELPERS)
    except psutil.Error:
        return False
