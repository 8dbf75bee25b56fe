"""Confirmation: the top configs and the baseline again, on the same fresh seeds, and what that shows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tuner.record.events import TrialId
from tuner.record.record import Record
from tuner.record.trial import ConfirmationTrial, Trial
from tuner.result import Confirmation, ConfirmationRun
from tuner.search import aims
from tuner.search.evidence import Finding, Plan, weigh
from tuner.search.ranking import ranked
from tuner.space import dotted
from tuner.space.spec import Spec


class _Progress(NamedTuple):
    wanted: list[TrialId]
    """The runs that the evidence so far has called for."""
    finding: Finding | None
    """None until they have all ended."""


def contenders(spec: Spec, record: Record) -> list[Trial]:
    """The top searched trials that finished, then the baseline if it gave a result. Not those that a person stopped."""
    if spec.confirm is None:
        return []
    able = [trial for trial in ranked(spec, record.trials) if trial.is_finished]
    top = [trial for trial in able if not trial.is_baseline][: spec.confirm.top]
    withdrawn = {run.number for run in record.confirmations if run.stopped_by}
    top = [trial for trial in top if trial.number not in withdrawn]
    if not top:  # the baseline has nothing to be compared with
        return []
    return top + [trial for trial in able if trial.is_baseline and trial.number not in withdrawn]


def seeds_of(spec: Spec) -> list[int]:
    """All that may be used, in order."""
    if spec.confirm is None:
        return []
    used = (spec.search.seed, dotted.get(spec.config, spec.confirm.seed_key))
    first = spec.search.seed + 1
    most = spec.confirm.most_seeds
    return [seed for seed in range(first, first + most + 1) if seed not in used][:most]


def missing_trials(spec: Spec, record: Record) -> list[tuple[Trial, int]]:
    """Each contender with each seed on which it is now due to start."""
    wanted = _progress(spec, record).wanted
    return [(record.trials[run.number], run.seed) for run in wanted if run.seed is not None and run not in record.by_id]


def conclude(spec: Spec, record: Record) -> Confirmation | None:
    """None until every run that the settings call for has ended."""
    wanted, found = _progress(spec, record)
    if found is None:
        return None
    trials = contenders(spec, record)
    numbers = [trial.number for trial in trials]
    runs = [run for run in record.confirmations if run.id in wanted]
    runs.sort(key=lambda run: (numbers.index(run.number), run.seed))
    return Confirmation(
        verdict=found.verdict,
        gain=found.gain,
        interval=found.interval,
        runs=[ConfirmationRun(run.number, run.seed, run.result_state, run.epochs, run.value) for run in runs],
        challenger=found.challenger,
        winner=_winner(spec, record, found),
        seeds_needed=found.seeds_needed,
        confidence=_plan(spec, trials).confidence,
    )


def has_fallen(spec: Spec, record: Record, trial: Trial) -> bool:
    """Whether its own config made a run of it diverge, fail or break a constraint. A lost or stopped run does not."""
    runs = [trial, *(run for run in record.confirmations if run.number == trial.number)]
    if any(run.is_bad and run.blamed for run in runs):
        return True
    return bool(trial.is_finished and aims.breaches(spec, trial)) or trial.number in ruled_out(spec, record)


def _winner(spec: Spec, record: Record, found: Finding) -> int | None:
    """Where nothing could be compared, the baseline stays if it may."""
    baseline = record.baseline
    if found.gain is not None or baseline is None or not baseline.is_finished:
        return found.winner
    is_able = baseline in ranked(spec, record.trials) and baseline.number not in ruled_out(spec, record)
    has_successor = found.winner is not None and has_fallen(spec, record, baseline)
    return baseline.number if is_able and not has_successor else found.winner


def _plan(spec: Spec, trials: Sequence[Trial]) -> Plan:
    assert spec.confirm
    return Plan(spec.confirm.seeds, spec.confirm.most_seeds, sum(not trial.is_baseline for trial in trials))


def _progress(spec: Spec, record: Record) -> _Progress:
    """It goes through the looks again each time, so a resumed search decides as one that never stopped."""
    trials = contenders(spec, record)
    if not trials:
        return _Progress([], None)
    plan = _plan(spec, trials)
    seeds = seeds_of(spec)
    baseline = trials[-1].number if trials[-1].is_baseline else None
    standing = [trial.number for trial in trials]
    # Those that are out on any seed are out from the first look, or they would have pushed others out.
    failed = {run.number for run in record.confirmations if _is_out(run, seeds)} - {baseline}
    out = failed | ruled_out(spec, record)
    wanted: dict[TrialId, None] = {}  # an ordered set
    for look in range(plan.least_seeds, plan.most_seeds + 1):
        wanted |= dict.fromkeys(TrialId(number, seed) for seed in seeds[:look] for number in standing)
        if not all(run in record.by_id and record.by_id[run].has_ended for run in wanted):
            return _Progress(list(wanted), None)
        costs = _costs(record, standing, seeds[:look], out)
        finding = weigh(costs, baseline, plan, look)
        if len(costs[standing[0]]) < plan.least_seeds:  # machines failed on some seeds
            continue
        if not finding.still_open or baseline is None:
            break
        standing = [*finding.still_open, baseline]
    # What put a contender out may have happened after the last look that is left, and belongs in the result.
    dropped = out & {trial.number for trial in trials}
    for run in record.confirmations:
        if run.has_ended and run.number in dropped and run.seed in seeds:
            wanted.setdefault(run.id)
    return _Progress(list(wanted), finding)


def _is_out(run: ConfirmationTrial, seeds: list[int]) -> bool:
    return run.seed in seeds and run.is_bad and run.blamed


def _costs(record: Record, numbers: list[int], seeds: list[int], out: set[int]) -> dict[int, list[float]]:
    costs: dict[int, list[float]] = {number: [] for number in numbers}
    for seed in seeds:
        runs = [record.by_id[TrialId(number, seed)] for number in numbers]
        if all(run.blamed for run in runs):  # a seed on which a machine failed says nothing about any config
            for run in runs:
                costs[run.number].append(run.cost if run.is_finished and run.number not in out else math.inf)
    return costs


def ruled_out(spec: Spec, record: Record) -> set[int]:
    """The contenders that have had their first `seeds`, and broke a constraint there."""
    if not (spec.confirm and spec.constraints):
        return set()
    found = set()
    for trial in contenders(spec, record):
        runs = [record.by_id.get(TrialId(trial.number, seed)) for seed in seeds_of(spec)[: spec.confirm.seeds]]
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
