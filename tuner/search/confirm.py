"""Confirmation: the top configs and the baseline again, on the same fresh seeds, and what that shows."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tuner.record.events import TrialId
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Confirmation, ConfirmationRun
from tuner.search.ranking import ranked
from tuner.space import dotted
from tuner.space.spec import Spec

_RISK = 0.05  # that any of the candidates' intervals misses its true gain


def contenders(spec: Spec, record: Record) -> list[Trial]:
    """The top searched trials that finished, then the baseline if it gave a result. Not those that a person stopped."""
    if spec.confirm is None:
        return []
    able = [trial for trial in ranked(spec, record.trials) if trial.is_finished]
    top = [trial for trial in able if not trial.is_baseline][: spec.confirm.top]
    withdrawn = {run.number for run in record.confirmations if run.stopped_by}
    top = [trial for trial in top if trial.number not in withdrawn]
    return top + [trial for trial in able if trial.is_baseline and top and trial.number not in withdrawn]


def seeds_of(spec: Spec) -> list[int]:
    if spec.confirm is None:
        return []
    used = (spec.search.seed, dotted.get(spec.config, spec.confirm.seed_key))
    first = spec.search.seed + 1
    return [seed for seed in range(first, first + spec.confirm.seeds + 1) if seed not in used][: spec.confirm.seeds]


def missing_trials(spec: Spec, record: Record) -> list[tuple[Trial, int]]:
    """Each contender with each seed on which it has yet to start."""
    trials = contenders(spec, record)
    return [(t, seed) for seed in seeds_of(spec) for t in trials if TrialId(t.number, seed) not in record.by_id]


def conclude(spec: Spec, record: Record) -> Confirmation | None:
    """None until every run that the settings call for has ended."""
    trials = contenders(spec, record)
    ended = {run.id: run for run in record.confirmations if run.has_ended}
    wanted = [TrialId(trial.number, seed) for trial in trials for seed in seeds_of(spec)]
    if not wanted or not all(run_id in ended for run_id in wanted):
        return None
    runs = [ended[run_id] for run_id in wanted]
    # A seed on which a machine failed says nothing about any config.
    spoilt_seeds = {run.seed for run in runs if not run.blamed}
    costs: dict[int, list[float]] = {trial.number: [] for trial in trials}
    for run in runs:
        if run.seed not in spoilt_seeds:
            costs[run.number].append(run.cost if run.is_finished else math.inf)
    for number in ruled_out(spec, record):
        costs[number] = [math.inf] * len(costs[number])
    baseline = trials[-1].number if trials[-1].is_baseline else None
    rows = [ConfirmationRun(run.number, run.seed, run.result_state, run.epochs, run.value) for run in runs]
    return compare(costs, baseline, rows)


def ruled_out(spec: Spec, record: Record) -> set[int]:
    """The contenders that have had all their seeds, and broke a constraint there."""
    found = set()
    for trial in contenders(spec, record) if spec.constraints else []:
        runs = [record.by_id.get(TrialId(trial.number, seed)) for seed in seeds_of(spec)]
        ended = [run for run in runs if run and run.has_ended]
        if len(ended) == len(runs) and _breaks_a_constraint(spec, [run for run in ended if run.is_finished]):
            found.add(trial.number)
    return found


def _breaks_a_constraint(spec: Spec, runs: Sequence[Trial]) -> bool:
    """By its mean over the seeds: it may have met the limit in the search by luck."""
    for name, limit in spec.constraints.items():
        values = [value for run in runs if (value := run.reported(name)) is not None]
        if values and limit.excess(sum(values) / len(values)) > 0:
            return True
    return False


def compare(costs: Mapping[int, Sequence[float]], baseline: int | None, runs: list[ConfirmationRun]) -> Confirmation:
    """`costs` holds each trial's cost on each seed, infinite where the run diverged or failed, which rules it out."""
    means = {trial: float(np.mean(row)) for trial, row in costs.items() if row and np.isfinite(row).all()}
    rivals = [trial for trial in means if trial != baseline]
    challenger = min(rivals, key=means.__getitem__, default=None)
    winner = min(means, key=lambda trial: (means[trial], trial != baseline), default=None)
    if challenger is None:
        return Confirmation("worse" if winner is not None else "unclear", None, None, runs, None, winner, None)
    if baseline is None or np.isfinite(costs[baseline]).sum() < 2:
        return Confirmation("unclear", None, None, runs, challenger, winner, None)

    others = [trial for trial in rivals if trial != challenger]
    table = np.array([costs[trial] for trial in (baseline, challenger, *others)])
    table = table[:, np.isfinite(table[0])]  # [configs, the seeds on which the baseline gave a result]
    seeds = table.shape[1]
    gain = float((table[0] - table[1]).mean())
    deviation = _deviation_of_gain(table)

    def margin(count: int) -> float:
        """Half the width of the t interval, with this many seeds."""
        from scipy import special

        level = (1 - _RISK) ** (1 / (len(costs) - 1))  # Šidák: the challenger was picked as the best of several
        t = float(special.stdtrit(len(rivals) * (count - 1), (1 + level) / 2))
        return t * deviation / math.sqrt(count)

    interval = (gain - margin(seeds), gain + margin(seeds))
    if interval[0] > 0:
        return Confirmation("better", gain, interval, runs, challenger, winner, None)
    if interval[1] < 0:
        return Confirmation("worse", gain, interval, runs, challenger, baseline, None)
    seeds_needed = next((count for count in range(seeds + 1, 1001) if margin(count) < abs(gain)), None)
    return Confirmation("unclear", gain, interval, runs, challenger, winner, seeds_needed)


def _deviation_of_gain(table: np.ndarray) -> float:
    """The standard deviation, over seeds, of the first row less the second."""
    configs, seeds = table.shape
    # A two-way analysis of variance: what is left once each config's and each seed's own effect is taken out.
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    noise = (residuals**2).sum() / ((configs - 1) * (seeds - 1))
    pooled = 2 * noise  # a difference has the noise of two runs
    own = (table[0] - table[1]).var(ddof=1)
    # Pooling gives few seeds enough degrees of freedom; the pair's own spread guards against unequal noise.
    return math.sqrt(max(pooled, own))
