"""Who won, by how much, and how sure that is."""

from tuner.result import FORMAT, Baseline, Best, Confirmation, Result, TrialResult
from tuner.search import confirm
from tuner.search.folder import RunFolder
from tuner.search.ranking import best_checkpoint, ranked
from tuner.search.record import Record, Trial
from tuner.space.spec import Spec


def summarize(run: RunFolder) -> Result:
    record, goal = run.record, run.record.goal
    confirmation = confirm.conclude(run.spec, record)
    winner = next(iter(ranked(record.trials, goal)), None)
    if confirmation and confirmation.winner is not None:
        winner = record.trials[confirmation.winner]
    best = baseline = None
    if winner and winner.best_epoch and winner.value is not None:
        best = Best(
            trial=winner.number,
            epoch=winner.best_epoch,
            value=winner.value,
            params=winner.params,
            config=run.config_of(winner),
            metrics=winner.best_report,
            checkpoint_epoch=best_checkpoint(winner, goal),
        )
    if (first := record.baseline) and first.best_epoch and first.value is not None:
        baseline = Baseline(first.number, first.best_epoch, first.value)
    return Result(
        format=FORMAT,
        metric=goal.metric,
        mode=goal.mode,
        epochs_trained=record.epochs,
        best=best,
        baseline=baseline,
        trials=[
            TrialResult(t.number, t.state, t.reason, t.epochs, t.best_epoch, t.value, t.params) for t in record.trials
        ],
        confirmation=confirmation,
        conclusion=" ".join(_sentences(run.spec, record, winner, confirmation)),
    )


def _sentences(spec: Spec, record: Record, winner: Trial | None, confirmation: Confirmation | None) -> list[str]:
    if winner is None or winner.value is None:
        is_early = not record.trials or any(trial.state == "running" for trial in record.trials)
        return ["No trial has ended with a result yet." if is_early else "No trial gave a result."]
    goal, baseline = record.goal, record.baseline
    name = "The baseline" if winner.is_baseline else f"Trial {winner.number}"
    said = [f"{name} is best, with {goal.metric} {winner.value:.4g} at epoch {winner.best_epoch}."]
    if winner.state == "pruned":
        said.append("It was pruned, and wins only because no trial finished.")
    if baseline is None:
        said.append("There is no baseline to compare with: `config` does not set every searched key.")
    elif not baseline.is_finished or baseline.value is None:
        said.append(f"The baseline {'has not ended' if baseline.state == 'running' else baseline.state}.")
    elif baseline is not winner:
        gain = goal.cost(baseline.value) - goal.cost(winner.value)
        share = f" ({gain / abs(baseline.value):.1%})" if baseline.value else ""
        ending = f": a gain of {gain:.4g}{share}" if gain > 0 else " in the search" if gain else " too: no gain"
        said.append(f"The baseline reached {baseline.value:.4g}{ending}.")
    if confirmation:
        said.append(_verdict(confirmation))
        if len({(run.trial, run.value) for run in confirmation.runs}) == len({run.trial for run in confirmation.runs}):
            said.append("Every seed gave the same value: if training is random, it did not use the config's seed.")
    else:
        advice = "add `confirm: {top: 3, seeds: 3}` to check it"
        if spec.confirm:
            advice = "confirmation has not ended" if confirm.contenders(spec, record) else "no other trial finished"
        said.append(f"This rests on one run of each config; {advice}.")
    return said


def _verdict(found: Confirmation) -> str:
    seeds = f"On {len({run.seed for run in found.runs})} fresh seeds"
    if found.challenger is None:
        kept = "" if found.winner is None else ", so the baseline is kept"
        return f"{seeds}, every searched config diverged or failed at least once{kept}."
    if found.gain is None or found.interval is None:
        return (
            f"{seeds}, trial {found.challenger} has the best mean, but there are no baseline runs to test it against."
        )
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
