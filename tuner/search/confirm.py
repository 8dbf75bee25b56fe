"""Confirmation: the top configs and the baseline again, on the same fresh seeds, and what that shows."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tuner.result import Confirmation, ConfirmationRun, Verdict
from tuner.search.ranking import ranked
from tuner.search.record import Record, Trial, run_name
from tuner.space import dotted
from tuner.space.spec import Spec

_RISK = 0.05  # that any of the candidates' intervals misses its true gain


def contenders(spec: Spec, record: Record) -> list[Trial]:
    """The top searched trials that finished, then the baseline if it gave a result."""
    if spec.confirm is None:
        return []
    able = [trial for trial in ranked(record.trials, record.goal) if trial.is_finished]
    top = [trial for trial in able if not trial.is_baseline][: spec.confirm.top]
    return top + [trial for trial in able if trial.is_baseline and top]


def seeds_of(spec: Spec) -> list[int]:
    if spec.confirm is None:
        return []
    used = (spec.search.seed, dotted.get(spec.config, spec.confirm.seed_key))
    first = spec.search.seed + 1
    return [seed for seed in range(first, first + spec.confirm.seeds + 1) if seed not in used][: spec.confirm.seeds]


def missing_runs(spec: Spec, record: Record) -> list[tuple[Trial, int]]:
    trials = contenders(spec, record)
    return [(t, seed) for seed in seeds_of(spec) for t in trials if run_name(t.number, seed) not in record.runs]


def conclude(spec: Spec, record: Record) -> Confirmation | None:
    """None until every run that the settings call for has ended."""
    trials, seeds = contenders(spec, record), seeds_of(spec)
    runs = [record.runs.get(run_name(trial.number, seed)) for trial in trials for seed in seeds]
    ended = [run for run in runs if run and run.state != "running"]
    if not runs or len(ended) < len(runs):
        return None
    rows = [ConfirmationRun(run.number, run.seed or 0, run.state, run.epochs, run.value) for run in ended]
    # A seed on which a machine failed says nothing about any config.
    fair = set(seeds) - {run.seed for run in ended if not run.blamed}
    costs: dict[int, list[float]] = {trial.number: [] for trial in trials}
    for run in ended:
        if run.seed in fair:
            costs[run.number].append(record.goal.cost(run.value or 0.0) if run.is_finished else math.inf)
    baseline = trials[-1].number if trials[-1].is_baseline else None
    return compare(costs, baseline, rows)


def compare(costs: Mapping[int, Sequence[float]], baseline: int | None, runs: list[ConfirmationRun]) -> Confirmation:
    """`costs` holds each trial's cost on each seed, infinite where the run diverged or failed, which rules it out."""
    means = {trial: float(np.mean(row)) for trial, row in costs.items() if row and np.isfinite(row).all()}
    rivals = [trial for trial in means if trial != baseline]
    challenger = min(rivals, key=means.__getitem__, default=None)
    winner = min(means, key=lambda trial: (means[trial], trial != baseline), default=None)
    if challenger is None:
        return Confirmation("worse" if winner is not None else "unclear", None, None, runs, None, winner, None)
    usable = np.isfinite(costs[baseline]) if baseline is not None else np.zeros(0, bool)
    if baseline is None or usable.sum() < 2:
        return Confirmation("unclear", None, None, runs, challenger, winner, None)

    table = np.array([costs[trial] for trial in (baseline, challenger, *(set(rivals) - {challenger}))])[:, usable]
    gains, seeds, picks = table[0] - table[1], table.shape[1], len(costs) - 1
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    pooled = 2 * (residuals**2).sum() / (len(rivals) * (seeds - 1))
    # Pooling gives few seeds enough degrees of freedom; the pair's own spread guards against unequal noise.
    deviation, gain = math.sqrt(max(pooled, gains.var(ddof=1))), float(gains.mean())

    def margin(count: int) -> float:
        from scipy import special

        level = (1 - _RISK) ** (1 / picks)  # Šidák: the challenger was picked as the best of several
        return float(special.stdtrit(len(rivals) * (count - 1), (1 + level) / 2)) * deviation / math.sqrt(count)

    low, high = gain - margin(seeds), gain + margin(seeds)
    verdict: Verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
    needed = next((n for n in range(seeds + 1, 1001) if margin(n) < abs(gain)), None) if verdict == "unclear" else None
    winner = baseline if verdict == "worse" else winner
    return Confirmation(verdict, gain, (low, high), runs, challenger, winner, needed)
