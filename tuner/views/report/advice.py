"""Advise what to do next. Each rule looks for one pattern in the record, and is silent without it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tuner.curves import lookup, plain_name
from tuner.outcome.conclusion import describe_metric_loss_divergence
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.forecast.encoding import ParamEncoder
from tuner.search.forecast.rungs import Rungs
from tuner.search.length import has_gained_to_the_end, is_too_short, length_key
from tuner.space.params import is_number
from tuner.views.crashes import crash_patterns
from tuner.views.leaderboard import never_varied
from tuner.views.report.analysis import Surface, agreement
from tuner.views.report.widening import command_to_widen
from tuner.views.text import count, show

_EDGE = 0.05  # of a range
_SURE = 0.95  # that the metric still improves there
_NO_EFFECT = 0.003  # of all variation
_WEAK = 0.3  # a rank correlation


class Advice(NamedTuple):
    text: str
    command: str | None = None


def advise(run: RunFolder, winner: Trial | None, surface: Surface) -> list[Advice]:
    advice = list(map(Advice, _failures(run)))
    if winner:
        shares = surface.importances
        has_enough_trials = len(run.record.trials) >= 4 * len(shares)
        idle = [key for key, share in shares.items() if share < _NO_EFFECT and has_enough_trials]
        fixed = never_varied(run) if len(run.record.trials) > 1 else []
        advice += _edges(run, winner, surface, idle + fixed)
        if fixed:
            keys = ", ".join(fixed)
            advice.append(Advice(f"Only one value was tried of {keys}. A larger number of trainings tries others."))
        for key in idle:
            advice.append(Advice(f"{key} made no difference that these trials can show. Fix it, and search the rest."))
        for rule in (_divergences, _clipping, _still_improving, _disagreement, _early_rungs):
            advice += map(Advice, rule(run, winner))
    return advice


def _failures(run: RunFolder) -> Iterator[str]:
    trials = run.record.trials
    if failed := [trial for trial in trials if trial.state == "failed"]:
        reason = Counter(trial.reason for trial in failed).most_common(1)[0][0]
        example = next(trial for trial in failed if trial.reason == reason)
        yield f"{count(len(failed), 'trial')} failed, most often with “{reason}”. See logs/{example.name}.log."
    yield from crash_patterns(run.spec, trials)
    diverged = sum(trial.state == "diverged" for trial in trials)
    if diverged > len(trials) / 5:
        yield f"{diverged} of {len(trials)} trials diverged. Lower the top of the learning rate's range."


def _edges(run: RunFolder, winner: Trial, surface: Surface, idle: list[str]) -> Iterator[Advice]:
    for key, value in run.spec.values_of(winner.params).items():
        param = run.spec.space[key]
        encoder = ParamEncoder(param)
        if not encoder.is_ordered or param.size < 3 or key in idle or not is_number(value) or value == 0:
            continue
        place = encoder.encode(value)
        if _EDGE < place < 1 - _EDGE:
            continue
        is_top = place > 0.5
        where = "is not in its range"
        if 0 <= round(place, 9) <= 1:
            # A sampler likes edges, so a winner there is no sign by itself.
            if surface.chance_of_improving_at(winner, key, is_top=is_top) < _SURE:
                continue
            where = f"is at the {'top' if is_top else 'bottom'} edge of its range"
        if command := command_to_widen(run, key, value, is_upward=is_top):
            yield Advice(
                f"The best {key}, {show(value)}, {where}. If it can go further, widen it and run again:", command
            )


def _divergences(run: RunFolder, winner: Trial) -> Iterator[str]:
    """Point out other trials whose metric got worse while the loss fell. The conclusion covers the winner."""
    found = {
        trial: words
        for trial in run.record.trials
        if trial is not winner and (words := describe_metric_loss_divergence(trial))
    }
    if found:
        trial, words = next(iter(found.items()))
        more = f" So did {count(len(found) - 1, 'other trial')}." if len(found) > 1 else ""
        yield f"In trial {trial.number}, {words}{more}"


def _clipping(run: RunFolder, winner: Trial) -> Iterator[str]:
    """Point out if the winner was never clipped.

    This reads `clipped_share`, since a logged norm is of one update among many and would miss the spikes.
    """
    is_on = run.spec.trial_config(winner.params).get("grad_clip", 1)
    if is_on and all(report.get("clipped_share") == 0 for report in winner.reports):
        yield "Clipping was never active in the winner, so its limit is untested. Any higher one would do the same."


def _still_improving(run: RunFolder, winner: Trial) -> Iterator[str]:
    if is_too_short(run.spec, winner):  # the answer opens with that
        return
    if winner.state == "completed" and has_gained_to_the_end(run.spec, winner):
        key = length_key(run.spec, winner) or "more passes"
        yield f"The winner was still improving at its last {run.record.epoch_name}. A longer run ({key}) may do better."


def _disagreement(run: RunFolder, winner: Trial) -> Iterator[str]:
    goal = run.record.goal
    if plain_name(goal.metric) in ("perplexity", "loss"):
        return
    finished = [trial for trial in run.record.trials if trial.is_finished and trial.value is not None]
    pairs = [(trial.cost, perplexity) for trial in finished if (perplexity := lookup(trial.best_report, "perplexity"))]
    if (correlation := agreement(pairs)) is not None and correlation < _WEAK:
        yield (
            f"{goal.metric} and perplexity disagree about the finished trials (rank correlation {correlation:.2f}). "
            "Their differences may be noise: confirm the winner, or use a larger dev set."
        )


def _early_rungs(run: RunFolder, winner: Trial) -> Iterator[str]:
    rungs = Rungs(run.spec, [trial for trial in run.record.fresh_trials if trial.is_finished])
    columns = np.flatnonzero(rungs.levels >= rungs.first_rung)[:1]
    rows = zip(rungs.trials, rungs.table["readings"], strict=True)
    pairs = [(costs[column], trial.cost) for trial, (costs, _, _) in rows for column in columns]
    # Survivors are alike at the rung, which lowers the correlation by itself. So only none at all is a warning.
    least = 0 if run.spec.asha else _WEAK
    if (correlation := agreement(pairs)) is not None and correlation < least:
        yield (
            f"The first rung did not predict the end (rank correlation {correlation:.2f} over {len(pairs)} finished "
            "trials). Pruning there may lose good trials: raise asha.grace_epochs."
        )
