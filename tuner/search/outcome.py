"""The outcome is what the user takes away from a search. It is worked out here alone, and from the record alone."""

from dataclasses import dataclass, replace
from typing import Any

from tuner.record.events import Averaged, Scored
from tuner.record.folder import RunFolder
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import FORMAT, Baseline, Best, Result, TrialResult
from tuner.search import constraints
from tuner.search.budget import trainings_spent
from tuner.search.conclusion import conclusion
from tuner.search.confirmation import rounds
from tuner.search.ranking import checkpoint_for, ranked
from tuner.space.spec import Spec


@dataclass(frozen=True)
class Outcome:
    result: Result
    checkpoint: str | None
    """It names the stored checkpoint that belongs in `best_checkpoint/`."""
    challenger_config: dict[str, Any] | None
    """This is the best searched config, where confirmation kept the baseline."""
    scored: Scored | None
    soup: Averaged | None
    """This is the latest try at a soup from the winner's checkpoint."""


def outcome_of(run: RunFolder) -> Outcome:
    spec, record = run.spec, run.record
    winner, able, evidence = _standings(spec, record)
    front = constraints.front(spec, able) if spec.tradeoff else []
    scored = _scoring_of(record, winner)
    soup = next(
        (soup for soup in reversed(record.soups) if scored and soup.ingredients[0] == scored.best_checkpoint), None
    )
    result = Result(
        format=FORMAT,
        metric=record.goal.metric,
        mode=record.goal.mode,
        epochs_trained=record.epochs,
        trainings=trainings_spent(spec, record),
        best=at_its_best(run, winner) if winner else None,
        baseline=_baseline_of(record),
        trials=[_row(trial) for trial in record.trials],
        confirmation=evidence.confirmation if evidence else None,
        conclusion=conclusion(spec, record, winner, evidence, front, scored, soup),
        front=sorted(trial.number for trial in front) if spec.tradeoff else None,
        scores=replace(scored.scores, soup=soup.score if soup else None) if scored else None,
        dev_noise=scored.dev_noise if scored else None,
    )
    saved = checkpoint_for(spec, record, winner) if winner else None
    number = evidence.confirmation.challenger if evidence else None
    challenger = None if number is None or record.trials[number] is winner else record.trials[number]
    challenger_config = run.config_of(challenger) if challenger else None
    return Outcome(result, saved.name if saved else None, challenger_config, scored, soup)


def summarize(run: RunFolder) -> Result:
    return outcome_of(run).result


def leader(spec: Spec, record: Record, result: Result | None = None) -> Trial | None:
    """Return the winner so far, unless a trial that has not ended is ahead of it. A `result` spares finding that."""
    if result is None:
        winner = _standings(spec, record)[0]
    else:
        winner = record.trials[result.best.trial] if result.best else None
    under_way = [trial for trial in record.trials if not trial.has_ended and trial.value is not None]
    able = [trial for trial in under_way if not constraints.violation(spec, trial)]
    return min([winner, *able] if winner else able, key=lambda trial: trial.rank, default=None)


def _standings(spec: Spec, record: Record) -> tuple[Trial | None, list[Trial], rounds.Evidence | None]:
    """Return the winner, all the trials that could win, and what confirmation has shown."""
    if any(trial.voids_the_search for trial in record.trials):
        return None, [], None
    evidence = rounds.conclude(spec, record)
    out = rounds.ruled_out(spec, record)
    able = [trial for trial in ranked(spec, record.trials) if trial.number not in out]
    return _winner(record, able, evidence), able, evidence


def _winner(record: Record, able: list[Trial], evidence: rounds.Evidence | None) -> Trial | None:
    """Return confirmation's winner, or else the best trial. A config that broke down on a fresh seed comes last."""
    if evidence and evidence.confirmation.winner is not None:
        return record.trials[evidence.confirmation.winner]
    dropped = rounds.dropped(record)
    return min(able, key=lambda trial: (not trial.is_finished, trial.number in dropped), default=None)


def at_its_best(run: RunFolder, trial: Trial) -> Best | None:
    if trial.best_epoch is None or trial.value is None:
        return None
    saved = checkpoint_for(run.spec, run.record, trial)
    return Best(
        trial=trial.number,
        epoch=trial.best_epoch,
        value=trial.value,
        params=trial.params,
        config=run.config_of(trial),
        metrics=trial.best_report,
        checkpoint_epoch=saved.epoch if saved else None,
        checkpoint_value=saved.value if saved else None,
        checkpoint_seed=saved.run.seed if saved else None,
    )


def _baseline_of(record: Record) -> Baseline | None:
    trial = record.baseline
    if trial is None or trial.best_epoch is None or trial.value is None:
        return None
    return Baseline(trial.number, trial.best_epoch, trial.value)


def _row(trial: Trial) -> TrialResult:
    return TrialResult(
        trial.number,
        trial.result_state,
        trial.reason,
        trial.epochs,
        trial.best_epoch,
        trial.value,
        trial.params,
        trial.best_report,
    )


def _scoring_of(record: Record, winner: Trial | None) -> Scored | None:
    """Return the latest scoring of one of the winner's checkpoints, if there is one."""
    if winner is None:
        return None
    runs = [trial for trial in record.by_id.values() if trial.number == winner.number]
    saved = {name for trial in runs for name in trial.checkpoints.values()}
    return next((event for event in reversed(record.scorings) if event.best_checkpoint in saved), None)
