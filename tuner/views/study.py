"""Write the search as an Optuna study, in a journal file that optuna-dashboard opens."""

import datetime
import json
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.samplers.from_optuna import OptunaSpace
from tuner.space.spec import Spec

_STATES = {
    "running": TrialState.RUNNING,
    "paused": TrialState.RUNNING,
    "completed": TrialState.COMPLETE,
    "converged": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.FAIL,
    "failed": TrialState.FAIL,
}


class _Lines(BaseJournalBackend):
    """A journal in memory, so that the file can be written whole."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs


def journal(run: RunFolder) -> str:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    lines = _Lines()
    space = OptunaSpace(run.spec.space)
    direction: Any = "minimize" if run.record.goal.mode == "min" else "maximize"
    study = optuna.create_study(storage=JournalStorage(lines), study_name="tuner", direction=direction)
    study.add_trials(_frozen(trial, space, run.spec) for trial in run.record.trials)
    return "".join(json.dumps(line) + "\n" for line in lines.logs)


def _frozen(trial: Trial, space: OptunaSpace, spec: Spec) -> FrozenTrial:
    params = space.to_optuna(spec.values_of(trial.params))
    state = _STATES[trial.result_state]
    frozen = optuna.trial.create_trial(
        state=state,
        value=trial.value if state in (TrialState.COMPLETE, TrialState.PRUNED) else None,
        params=params,
        distributions={key: space.distributions[key] for key in params},
        intermediate_values={epoch: report[spec.metric] for epoch, report in enumerate(trial.reports, 1)},
        user_attrs={"state": trial.result_state, "reason": trial.reason, "params": trial.params},
    )
    frozen.datetime_start = datetime.datetime.fromtimestamp(trial.started_at)
    if state.is_finished():
        frozen.datetime_complete = datetime.datetime.fromtimestamp(max([trial.started_at, *trial.times]))
    return frozen
