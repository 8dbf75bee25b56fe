"""Who won, by how much, and how sure that is."""

from collections.abc import Iterator

from tuner.record.folder import RunFolder
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import FORMAT, Baseline, Best, Confirmation, Result, TrialResult
from tuner.search import aims, confirm
from tuner.search.parting import parting
from tuner.search.ranking import best_checkpoint, ranked
from tuner.space.spec import Spec


def summarize(run: RunFolder) -> Result:
    record = run.record
    confirmation = confirm.conclude(run.spec, record)
    out = confirm.ruled_out(run.spec, record)
    able = [trial for trial in ranked(run.spec, record.trials) if trial.number not in out]
    winner = next(iter(able), None)
    if confirmation and confirmation.winner is not None:
        winner = record.trials[confirmation.winner]
    baseline = None
    if (first := record.baseline) and first.best_epoch and first.value is not None:
        baseline = Baseline(first.number, first.best_epoch, first.value)
    return Result(
        format=FORMAT,
        metric=record.goal.metric,
        mode=record.goal.mode,
        epochs_trained=record.epochs,
        best=at_its_best(run, winner) if winner else None,
        baseline=baseline,
        trials=[_row(trial) for trial in record.trials],
        confirmation=confirmation,
        conclusion=" ".join(_sentences(run.spec, record, winner, confirmation)),
        front=sorted(trial.number for trial in aims.front(run.spec, able)) if run.spec.tradeoff else None,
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


def _row(trial: Trial) -> TrialResult:
    return TrialResult(
        trial.number, trial.result_state, trial.reason, trial.epochs, trial.best_epoch, trial.value, trial.params
    )


def _sentences(spec: Spec, record: Record, winner: Trial | None, confirmation: Confirmation | None) -> Iterator[str]:
    out = sorted(confirm.ruled_out(spec, record))
    broke = [f"Trial {number} is out: its mean over fresh seeds breaks a constraint." for number in out]
    if winner is None or winner.value is None:
        yield "No trial met the constraints." if broke else _without_winner(spec, record)
        yield from broke
        return
    name = "The baseline" if winner.is_baseline else f"Trial {winner.number}"
    yield f"{name} is best, with {spec.metric} {winner.value:.4g} at epoch {winner.best_epoch}."
    if winner.state == "pruned":
        within = " within the constraints" if spec.constraints else ""
        yield f"It was pruned, and wins only because no trial finished{within}."
    yield from broke
    yield from _against_baseline(spec, winner, record.baseline)
    if words := parting(winner):
        yield f"In that trial, {words}"
    if confirmation:
        yield _verdict(spec, confirmation)
        distinct_values = {(run.trial, run.value) for run in confirmation.runs}
        if len(distinct_values) == len({run.trial for run in confirmation.runs}):
            yield "Every seed gave the same value: if training is random, it did not use the config's seed."
    else:
        advice = "add `confirm: {top: 3, seeds: 3}` to check it"
        if spec.confirm:
            advice = "confirmation has not ended" if confirm.contenders(spec, record) else "no other trial finished"
        yield f"This rests on one run of each config; {advice}."


def _without_winner(spec: Spec, record: Record) -> str:
    is_over = record.trials and all(trial.has_ended for trial in record.trials)
    if nearest := aims.nearest(spec, record.trials):
        opening = "No trial met the constraints" if is_over else "No trial has met the constraints yet"
        return f"{opening}. The nearest is trial {nearest.number}: its {aims.breaches(spec, nearest)}."
    return "No trial gave a result." if is_over else "No trial has ended with a result yet."


def _against_baseline(spec: Spec, winner: Trial, baseline: Trial | None) -> Iterator[str]:
    if baseline is None:
        yield "There is no baseline to compare with: `config` does not set every searched key."
    elif not baseline.is_finished or baseline.value is None:
        ending = "was stopped" if baseline.state == "pruned" else baseline.state
        yield f"The baseline {ending if baseline.has_ended else 'has not ended'}."
    elif breaches := aims.breaches(spec, baseline):
        yield f"The baseline reached {baseline.value:.4g}, but its {breaches}."
    elif baseline is not winner:
        reached = f"The baseline reached {baseline.value:.4g}"
        gain = baseline.cost - winner.cost
        if gain > 0:
            share = f" ({gain / abs(baseline.value):.1%})" if baseline.value else ""
            yield f"{reached}: a gain of {gain:.4g}{share}."
        elif gain < 0:  # confirmation preferred the winner
            yield f"{reached} in the search."
        else:
            yield f"{reached} too: no gain."


def _verdict(spec: Spec, found: Confirmation) -> str:
    seeds = f"On {len({run.seed for run in found.runs})} fresh seeds"
    if found.challenger is None:
        kept = "" if found.winner is None else ", so the baseline is kept"
        or_broke = ", or broke a constraint on average" if spec.constraints else ""
        return f"{seeds}, every searched config diverged or failed at least once{or_broke}{kept}."
    if found.gain is None or found.interval is None:
        return f"{seeds}, trial {found.challenger} has the best mean, but no valid baseline runs to compare with."
    low, high = found.interval
    figures = f"mean gain {found.gain:.3g}, 95% interval {low:.3g} to {high:.3g}"
    if found.verdict == "better":
        return f"{seeds}, trial {found.challenger} is better than the baseline ({figures})."
    if found.verdict == "worse":
        return (
            f"{seeds}, even the best config, trial {found.challenger}, is worse ({figures}), so the baseline is kept."
        )
    more = f"About {found.seeds_needed} seeds would tell." if found.seeds_needed else "Even 1,000 seeds might not tell."
    return f"{seeds}, trial {found.challenger} is not distinguishable from the baseline ({figures}). {more}"
