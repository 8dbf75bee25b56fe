"""Tune learning rate, warmup, decay and clipping. Importing this loads neither Ray nor torch."""

# `api` has loaded the module `tuner.run` by the time this line binds the name, so the function keeps it.
from tuner.api import load_best, load_result, run
from tuner.errors import InputError, TunerError
from tuner.result import Result
from tuner.session import last_checkpoint, new_checkpoint, report, trial_dir

__all__ = [
    "InputError",
    "Result",
    "TunerError",
    "last_checkpoint",
    "load_best",
    "load_result",
    "new_checkpoint",
    "report",
    "run",
    "trial_dir",
]
