"""Who won, by how much, and how sure that is."""

from tuner.record.events import Scored
from tuner.record.folder import RunFolder
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import FORMAT, Baseline, Best, Result, TrialResult
from tuner.search import aims, confirm
from tuner.search.conclusion import conclusion
from tuner.search.ranking import best_checkpoint, ranked


def summarize(run: RunFolder) -> Result:
    record = run.record
    confirmation = confirm.conclude(run.spec, record)
    out = confirm.ruled_out(run.spec, record)
    able = [trial for trial in ranked(run.spec, record.trials) if trial.number not in out]
    winner = next(iter(able), None)
    if confirmation and confirmation.winner is not None:
        winner = record.trials[confirmation.winner]
    scored = _scoring_of(record, winner)
    return Result(
        format=FORMAT,
        metric=record.goal.metric,
        mode=record.goal.mode,
        epochs_trained=record.epochs,
        best=at_its_best(run, winner) if winner else None,
        baseline=_baseline_of(record),
        trials=[_row(trial) for trial in record.trials],
        confirmation=confirmation,
        conclusion=conclusion(run.spec, record, winner, confirmation, scored),
        front=sorted(trial.number for trial in aims.front(run.spec, able)) if run.spec.tradeoff else None,
        scores=scored.scores if scored else None,
        dev_noise=scored.dev_noise if scored else None,
    )


def at_its_best(run: RunFolder, trial: Trial) -> Best | None:
    if trial.best_epoch is None or trial.value is None:
        return None
    return Best(
        trial=trial.number,
        epoch=trial.best_epoch,
        value=trial.value,
        params=trial.params,
        config=run.config_of(trial),
        metrics=trial.best_report,
        checkpoint_epoch=best_checkpoint(trial),
    )


def _baseline_of(record: Record) -> Baseline | None:
    trial = record.baseline
    if trial is None or trial.best_epoch is None or trial.value is None:
        return None
    return Baseline(trial.number, trial.best_epoch, trial.value)


def _row(trial: Trial) -> TrialResult:
    return TrialResult(
        trial.number, trial.result_state, trial.reason, trial.epochs, trial.best_epoch, trial.value, trial.params
    )


def _scoring_of(record: Record, winner: Trial | None) -> Scored | None:
    """The latest, if the winner is still the one that was scored."""
    if winner is None:
        return None
    runs = [trial for trial in record.by_id.values() if trial.number == winner.number]
    saved = {name for trial in runs for name in trial.checkpoints.values()}
    return next((event for event in reversed(record.scorings) if event.best_checkpoint in saved), None)
