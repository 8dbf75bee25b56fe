"""Read the log of a past run: a Hugging Face `trainer_state.json`, or a JoeyNMT `validations.txt`."""

import itertools
import json
import math
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tuner.curves import is_held_out
from tuner.errors import InputError
from tuner.files import read_text
from tuner.session import numbers_in

_STATE = "trainer_state.json"
_VALIDATIONS = "validations.txt"
_BOOKKEEPING = re.compile(r"runtime$|per_second$|_time$|_samples$")


@dataclass
class Log:
    path: Path
    trainer: Literal["hf", "joeynmt"]
    evaluations: dict[int, dict[str, float]] = field(default_factory=dict)
    """By step. Names have lost their `eval_`."""
    epochs: dict[int, float] = field(default_factory=dict)
    rates: dict[int, float] = field(default_factory=dict)
    norms: dict[int, float] = field(default_factory=dict)
    losses: dict[int, float] = field(default_factory=dict)
    last_step: int = 0
    planned_steps: int | None = None
    best_value: float | None = None
    """What the trainer itself took for the best."""
    was_resumed: bool = False
    spellings: dict[str, str] = field(default_factory=dict)
    """Each score's name as the trainer prints it."""
    batch_size: int | None = None
    patience: int | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """Of the `hyperparameter_search` that this run was a trial of."""

    @property
    def score_names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.evaluations.values() for name in row))

    @property
    def interval(self) -> int | None:
        """The usual steps between evaluations."""
        steps = sorted({0, *self.evaluations})
        gaps = [after - before for before, after in itertools.pairwise(steps)]
        return statistics.mode(gaps) if gaps else None

    @property
    def evaluates_each_epoch(self) -> bool:
        epochs = [self.epochs.get(step) for step in sorted(self.evaluations) if step]
        return bool(epochs) and all(epoch is not None and abs(epoch - n) < 0.02 for n, epoch in enumerate(epochs, 1))

    @property
    def is_cut_short(self) -> bool:
        return self.last_step < (self.planned_steps or 0)

    @property
    def planned_evaluations(self) -> int:
        """Of the whole run, which the log may not reach the end of. Not one before training."""
        so_far = len(set(self.evaluations) - {0})
        if not self.is_cut_short or not self.interval:
            return so_far
        steps_left = (self.planned_steps or 0) - max(self.evaluations, default=0)
        return so_far + math.ceil(steps_left / self.interval)

    def reach(self, step: int) -> None:
        """A step that goes back is a resume, and replaces what was logged from there on."""
        if step < self.last_step:
            self.was_resumed = True
            for series in (self.evaluations, self.epochs, self.rates, self.norms, self.losses):
                for later in [known for known in series if known >= step]:
                    del series[later]
        self.last_step = step


def read_log(path: Path) -> Log:
    if path.is_dir():
        path = _log_in(path)
    text = read_text(path)
    is_json = text.lstrip().startswith(("{", "["))
    if not is_json:
        if re.search(r"(?mi)^\W*steps\W*:", text):
            return _validations(path, text)
        found = "is empty" if not text.strip() else f"is neither a {_STATE} nor a JoeyNMT {_VALIDATIONS}"
        raise InputError(f"{path} {found}.")
    try:
        state = json.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a {_STATE}.") from None
    except json.JSONDecodeError as error:
        is_cut = len(text[error.pos :].strip().splitlines()) <= 1 and text.count("{") > text.count("}")
        fault = "is truncated: it ends in mid-JSON. Copy it again" if is_cut else f"is not valid JSON: {error.msg}"
        raise InputError(f"{path}:{error.lineno}: the file {fault}.") from None
    return _trainer_state(path, {"log_history": state} if isinstance(state, list) else state)


def _log_in(folder: Path) -> Path:
    # Shorter names first, so that checkpoint-900 comes before checkpoint-1000.
    saved = sorted(folder.glob(f"checkpoint-*/{_STATE}"), key=lambda path: (len(path.parent.name), path.parent.name))
    for path in (folder / _STATE, folder / _VALIDATIONS, *saved[-1:]):
        if path.is_file():
            return path
    raise InputError(f"{folder} holds no {_STATE} and no {_VALIDATIONS}.")


def _step(value: float | None) -> int | None:
    return int(value) if value is not None and 0 <= value < 1e15 else None


def _trainer_state(path: Path, state: dict[str, Any]) -> Log:
    history = state.get("log_history")
    facts = numbers_in(state)
    if not isinstance(history, list) or not all(isinstance(row, dict) for row in history):
        raise InputError(f"{path} is JSON, but not a {_STATE}: it has no log_history of entries.")
    log = Log(path, "hf", planned_steps=_step(facts.get("max_steps")) or None, best_value=facts.get("best_metric"))
    _read_settings(log, state, facts)
    series_by_key = {"epoch": log.epochs, "learning_rate": log.rates, "grad_norm": log.norms, "loss": log.losses}
    is_over = False
    for index, entry in enumerate(history):
        row = {key: _number(path, index, key, value) for key, value in entry.items() if _is_read(key)}
        step = _step(row.get("step"))
        if step is None:
            raise InputError(f"{path}: entry {index + 1} of log_history has no step.")
        # An evaluation after the closing summary is of the best checkpoint, or of the test set.
        is_over = "train_runtime" in entry or (is_over and step == log.last_step)
        log.reach(step)
        if is_over:
            continue
        for key, series in series_by_key.items():
            if key in row:
                series[step] = row[key]
        if names := {key.removeprefix("eval_"): key for key in row if is_held_out(key)}:
            log.evaluations.setdefault(step, {}).update({name: row[key] for name, key in names.items()})
            log.spellings |= names
    log.last_step = max(log.last_step, _step(facts.get("global_step")) or 0)
    return log


def _read_settings(log: Log, state: dict[str, Any], facts: dict[str, float]) -> None:
    log.batch_size = _step(facts.get("train_batch_size"))
    log.patience = _step(facts.get("stateful_callbacks/EarlyStoppingCallback/args/early_stopping_patience"))
    if isinstance(params := state.get("trial_params"), dict):
        params = params.get("assignments", params)  # as SigOpt and W&B nest them
        log.params = {key: value for key, value in params.items() if isinstance(value, int | float | str)}
        log.params.pop("metric", None)


def _is_read(key: str) -> bool:
    is_score = is_held_out(key) and not _BOOKKEEPING.search(key)
    return is_score or key in ("step", "epoch", "learning_rate", "grad_norm", "loss")


def _number(path: Path, index: int, key: str, value: Any) -> float:
    """Null, and a score that is a list or a text, are NaN."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        if value is None or is_held_out(key) or key == "grad_norm":
            return float("nan")
        raise InputError(f"{path}: entry {index + 1} of log_history has {key} {value!r:.40}, not a number.") from None


def _validations(path: Path, text: str) -> Log:
    log = Log(path, "joeynmt")
    for number, line in enumerate(text.split("\n"), 1):
        pairs = {key.lower(): value for key, value in re.findall(r"([A-Za-z]\w*)\s*:\s*([^\s;\"]+)", line)}
        if not pairs:
            continue
        if "steps" not in pairs or "lr" not in pairs:
            raise InputError(f"{path}:{number}: the line is truncated: it needs `Steps:` and `LR:`. Mend or delete it.")
        try:
            row = {key: float(value.rstrip(",*")) for key, value in pairs.items()}
            step = int(row.pop("steps"))
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}:{number}: {error}. Expected `Key: number` pairs.") from None
        log.reach(step)
        log.rates[step] = row.pop("lr")
        log.evaluations[step] = {"perplexity" if key == "ppl" else key: value for key, value in row.items()}
    return log
