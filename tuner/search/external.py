"""Mirror a search that another tool runs, so that our own sampler and pruner can answer for it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tuner.curves import Mode
from tuner.errors import InputError
from tuner.record.events import EndCause, Ended, EndState, Metrics, Reported, Restarted, Started, TrialId
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.pruners.base import Action, Decision
from tuner.search.pruners.forecast import ForecastPruner
from tuner.search.samplers import create_sampler
from tuner.space.document import validate
from tuner.space.spec import AshaSettings, SearchSettings, Spec


class ExternalSpace(NamedTuple):
    """What is known of the other tool's search. `params` are as under `space` in a space file."""

    params: dict[str, dict[str, Any]]
    metric: str
    mode: Mode
    max_epochs: int


def check_max_epochs(max_epochs: object) -> None:
    if not isinstance(max_epochs, int) or max_epochs < 1:
        raise InputError(f"max_epochs is how many times a whole trial reports, so it cannot be {max_epochs!r}.")


class ExternalSearch:
    def __init__(self, space: ExternalSpace) -> None:
        self.space = space
        params = space.params or {"nothing": {"choices": [0]}}  # a space needs a parameter, and pruning does not
        keys = {"train": "external:train", "metric": space.metric, "mode": space.mode, "max_epochs": space.max_epochs}
        self._spec = validate(Spec, keys | {"space": params})
        self._record = Record(self._spec.goal)
        self._forecaster = Forecaster(self._spec)
        self._pruner = ForecastPruner(self._spec, AshaSettings(), self._forecaster)
        self.trials: dict[Hashable, Trial] = {}
        """The trials, by the other tool's own id."""

    def update(
        self, key: Hashable, params: Mapping[str, Any], reports: Sequence[Metrics], state: EndState | None = None
    ) -> None:
        """Bring one trial up to date. `reports` are all its epochs so far, and `state` is None while it runs."""
        record = self._record
        if key not in self.trials:
            self.trials[key] = record.add(Started(TrialId(len(record.trials)), dict(params)))
        trial = self.trials[key]
        if trial.has_ended or trial.reports != list(reports[: trial.epochs]):
            record.add(Restarted(trial.id, epoch=0))
            self._forecaster.update(trial)
        for report in reports[trial.epochs :]:
            record.add(Reported(trial.id, trial.epochs + 1, report))
        if state:
            has_diverged = bool(reports) and not math.isfinite(reports[-1][self.space.metric])
            # The other tool does not say why a trial failed, so it may have run out of memory.
            cause: EndCause | None = "crashed" if state == "failed" and not has_diverged else None
            record.add(Ended(trial.id, "diverged" if has_diverged else state, "", cause=cause))
        self._forecaster.update(trial)

    def prune(self, key: Hashable) -> Decision:
        """Decide on a running trial. It is never paused, as the other tool may hold no checkpoint of it."""
        trial = self.trials[key]
        if trial.reports and not math.isfinite(trial.reports[-1][self.space.metric]):
            return Decision(Action.STOP, "it has diverged")
        if not 0 < trial.epochs < self.space.max_epochs:
            return Decision(Action.CONTINUE, "there is nothing to save by stopping it")
        return self._pruner.prune(trial)

    def suggest(self, seed: int) -> dict[str, Any] | None:
        """Return a config that is new, or None if the space is used up."""
        spec = self._spec.model_copy(update={"search": SearchSettings(seed=seed)})
        return create_sampler(spec, self._forecaster).suggest()
