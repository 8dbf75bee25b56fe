"""Make what the user takes away from a search, in one place and from the record alone."""

from dataclasses import dataclass, replace
from typing import Any

from tuner.outcome.conclusion import Conclusion, conclude
from tuner.outcome.standings import Standings
from tuner.record.events import Averaged, Scored
from tuner.record.folder import RunFolder
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import FORMAT, Baseline, Best, PilotResult, Result, TrialResult
from tuner.search.budget import Ledger
from tuner.search.ranking import checkpoint_for


@dataclass(frozen=True)
class Outcome:
    result: Result
    conclusion: Conclusion
    checkpoint: str | None
    """The stored checkpoint that belongs in `best_checkpoint/`."""
    challenger_config: dict[str, Any] | None
    """The best searched config, where confirmation kept the baseline."""
    scored: Scored | None
    """The latest scoring of one of the winner's checkpoints."""
    soup: Averaged | None
    """The latest try at a soup from that checkpoint."""


def outcome_of(run: RunFolder) -> Outcome:
    spec, record = run.spec, run.record
    standings = Standings(spec, record)
    winner, confirmation = standings.winner, standings.confirmation
    its_runs = [trial for trial in (*record.trials, *record.confirmations) if winner and trial.number == winner.number]
    its_checkpoints = {name for trial in its_runs for name in trial.checkpoints.values()}
    scored = next((event for event in reversed(record.scorings) if event.best_checkpoint in its_checkpoints), None)
    soups = [soup for soup in record.soups if scored and soup.ingredients[0] == scored.best_checkpoint]
    soup = soups[-1] if soups else None
    conclusion = conclude(standings, scored, soup)
    result = Result(
        format=FORMAT,
        metric=record.goal.metric,
        mode=record.goal.mode,
        epochs_trained=record.epochs,
        trainings=Ledger(spec, record).trainings_spent(),
        best=at_its_best(run, winner) if winner else None,
        baseline=_baseline_of(record.baseline),
        trials=[_row(trial) for trial in record.trials],
        confirmation=confirmation,
        conclusion=str(conclusion),
        front=sorted(trial.number for trial in standings.front) if spec.tradeoff else None,
        scores=replace(scored.scores, soup=soup.score if soup else None) if scored else None,
        dev_noise=scored.dev_noise if scored else None,
        pilots=[_pilot_row(record, pilot) for pilot in record.pilots],
    )
    saved = checkpoint_for(spec, record, winner) if winner else None
    challenger_config = None
    if confirmation and confirmation.challenger is not None and record.trials[confirmation.challenger] is not winner:
        challenger_config = run.config_of(record.trials[confirmation.challenger])
    return Outcome(result, conclusion, saved.name if saved else None, challenger_config, scored, soup)


def summarize(run: RunFolder) -> Result:
    return outcome_of(run).result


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


def _baseline_of(trial: Trial | None) -> Baseline | None:
    if trial is None or trial.best_epoch is None or trial.value is None:
        return None
    return Baseline(trial.number, trial.best_epoch, trial.value, is_partial=not trial.is_finished)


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


def _pilot_row(record: Record, pilot: Trial) -> PilotResult:
    share = round(record.share_of(pilot), 4)
    return PilotResult(
        pilot.number, pilot.result_state, pilot.reason, pilot.params, pilot.seed, share, pilot.goal.metric, pilot.value
    )
