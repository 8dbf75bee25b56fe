"""Syne Tune's schedulers as peers. It dropped the ones that pause after version 0.13, so those need that version."""

import datetime
import importlib.metadata
from typing import Any

import numpy as np

from benchmarks.table import Job, Table

SCHEDULERS = {
    "Syne Tune BOHB": "BOHB",
    "Syne Tune ASHA + CQR": "ASHACQR",
    "Syne Tune promotion ASHA": "promotion",
    "Syne Tune PASHA": "pasha",
}
_PAUSING = ("promotion", "pasha")


def lacking(method: str) -> str | None:
    """What must be installed before this method can run, if anything."""
    if method not in SCHEDULERS:
        return None
    wanted = "0.13" if SCHEDULERS[method] in _PAUSING else "0.16"
    try:
        if importlib.metadata.version("syne-tune").startswith(f"{wanted}."):
            return None
    except importlib.metadata.PackageNotFoundError:
        pass
    return f"{method} needs syne-tune {wanted}. docs/benchmarks.md says how to install it."


class SyneTune:
    """At their defaults. A promoted trial goes on from where it was paused, at no cost."""

    def __init__(self, table: Table, seed: int, scheduler: str) -> None:
        from syne_tune.config_space import randint
        from syne_tune.optimizer import baselines

        np.random.seed(seed)  # some of its draws use the global generator
        self.table = table
        self.pauses = scheduler in _PAUSING
        self.trials: list[Any] = []
        self.at_their_end: set[int] = set()
        self.results: dict[int, dict[str, float]] = {}
        """The latest of each trial."""
        space = {key: randint(0, len(values) - 1) for key, values in table.values.items()}
        if self.pauses:
            settings = {"max_t": table.epochs, "mode": table.mode, "type": scheduler, "random_seed": seed}
            self.scheduler = baselines.ASHA(space, table.metric, "epoch", **settings)
        else:
            kind = getattr(baselines, scheduler)
            self.scheduler = kind(space, table.metric, "epoch", table.epochs, table.mode == "min", random_seed=seed)

    def ask(self) -> Job | None:
        from syne_tune.backend.trial_status import Trial

        number = len(self.trials)
        suggestion = self.scheduler.suggest(number) if self.pauses else self.scheduler.suggest()
        if suggestion is None:
            return None
        if not suggestion.spawn_new_trial_id:
            return self._promote(self.trials[suggestion.checkpoint_trial_id])
        self.trials.append(Trial(number, suggestion.config, datetime.datetime.now()))
        self.scheduler.on_trial_add(self.trials[-1])
        return Job(self.trials[-1], suggestion.config)

    def _promote(self, trial: Any) -> Job | None:
        result = self.results[trial.trial_id]
        if trial.trial_id not in self.at_their_end:
            return Job(trial, trial.config, int(result["epoch"]))
        self.scheduler.on_trial_complete(trial, result)  # it was paused at the last epoch of a short row
        return self.ask()

    def report(self, trial: Any, epoch: int, report: dict[str, float], is_last: bool) -> bool:
        result = self.results[trial.trial_id] = report | {"epoch": epoch}
        if is_last:
            self.at_their_end.add(trial.trial_id)
        goes_on = self.scheduler.on_trial_result(trial, result) == "CONTINUE"
        if not goes_on:
            self.scheduler.on_trial_remove(trial)
        elif is_last:
            self.scheduler.on_trial_complete(trial, result)
        return goes_on
