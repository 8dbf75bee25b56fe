"""Find which trainer wrote a log, and have its adapter read the log or write a space around it."""

from pathlib import Path

from tuner.errors import InputError
from tuner.files import read_text
from tuner.trainers import registry
from tuner.trainers.adapters.base import LogReader
from tuner.trainers.inspect.diagnose import Diagnosis
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.starter import task_space


def read_log(path: Path) -> Log:
    """Read a trainer's log, given its path or its folder."""
    if path.is_dir():
        path = _log_in(path)
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    for title, reader in _readers().items():
        if reader.recognizes(text):
            log = reader.read(path, text)
            log.trainer = title
            return log
    raise InputError(f"{path} is neither a {' nor a '.join(_file_names())}.")


def space_around(log: Log, found: Diagnosis, task: str | None = None) -> str:
    """Write a space file with the run as its baseline, for a built-in task or else for the run's own trainer."""
    if task:
        return task_space(log, found, task, registry.recognize(log.params).settings)
    if write := _readers()[log.trainer].space_around:
        return write(log, found)
    raise InputError(f"There is no space file for a run of {log.trainer}. Add --task for that of a built-in task.")


def _readers() -> dict[str, LogReader]:
    return {trainer.title: trainer.log_reader for trainer in registry.TRAINERS if trainer.log_reader}


def _file_names() -> list[str]:
    """Return the names of the logs. The registry is reversed, as a front end's log says less than the Trainer's."""
    return [reader.file_name for reader in reversed(_readers().values())]


def _log_in(folder: Path) -> Path:
    """Return the log in the folder itself, or else that of its latest checkpoint."""
    # Longer names first, so that checkpoint-1000 comes before checkpoint-900.
    checkpoints = sorted(folder.glob("checkpoint-*"), key=lambda path: (len(path.name), path.name), reverse=True)
    for place in (folder, *checkpoints):
        for name in _file_names():
            if (place / name).is_file():
                return place / name
    raise InputError(f"{folder} holds no {' and no '.join(_file_names())}.")
