"""Confirmation trains the top configs and the baseline again, on the same fresh seeds, and says what that shows.

A search may be confirmed in several rounds, as when it is extended or given more seeds. The record keeps each round's
settings, so its runs count for ever. Only the `confirm` of the present command can start new ones.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tuner.curves import tie_break
from tuner.record.events import Confirming, TrialId
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Confirmation, ConfirmationRun
from tuner.search import constraints
from tuner.search.confirmation import adaptive
from tuner.search.confirmation.ignored_seed import ignores_its_seed
from tuner.search.confirmation.significance import Finding, SeedPlan, weigh
from tuner.search.ranking import ranked
from tuner.space import dotted
from tuner.space.spec import Spec


class Evidence(NamedTuple):
    """The evidence is what the confirmation runs in the record show."""

    confirmation: Confirmation
    seeds: int
    """The verdict rests on this many seeds."""
    is_seed_ignored: bool


class _Comparison(NamedTuple):
    """A comparison is the finding of one round after some number of seeds."""

    finding: Finding
    runs: set[TrialId]
    confidence: float
    is_seed_ignored: bool

    def seeds_of(self, number: int | None) -> int:
        return sum(run.number == number for run in self.runs)


class _RoundState(NamedTuple):
    wanted: list[TrialId]
    """The evidence so far has called for these runs."""
    latest: _Comparison | None
    """It is None until the runs on the first seeds have ended."""


def next_round(spec: Spec, record: Record) -> Confirming | None:
    """Return the round that `confirm` asks for: the top configs, those of earlier rounds, and the baseline."""
    if spec.confirm is None or any(trial.voids_the_search for trial in record.by_id.values()):
        return None
    able = [trial for trial in ranked(spec, record.trials) if trial.is_finished]
    searched = [trial.number for trial in able if not trial.is_baseline]
    tried = {run.number for run in record.confirmations}
    if record.began_before_format_3:  # what that format had forgotten is not trained again
        tried &= {number for round_ in record.rounds(spec) for number in round_.contenders}
    numbers = [number for place, number in enumerate(searched) if place < spec.confirm.configs or number in tried]
    if not numbers:  # the baseline has nothing to be compared with
        return None
    numbers += [trial.number for trial in able if trial.is_baseline]
    if is_adaptive(spec, record):
        return Confirming(numbers, adaptive.FIRST_SEEDS, spec.confirm.most_adaptive_seeds, spec.confirm.seed_key, True)
    return Confirming(numbers, spec.confirm.first_seeds, spec.confirm.most_seeds, spec.confirm.seed_key)


def is_adaptive(spec: Spec, record: Record) -> bool:
    """Say whether confirmation chooses its runs one by one. It needs a baseline, and keeps to the way that it began."""
    if not (spec.confirm and spec.baseline) or spec.confirm.top or spec.confirm.seeds:
        return False
    baseline = record.baseline
    if baseline is None and record.trials:
        return False
    if record.began_before_format_3:  # it pools the search's runs with fresh ones, which may split the data otherwise
        return False
    if baseline and baseline.has_ended and (not baseline.is_finished or constraints.violation(spec, baseline)):
        return False
    earlier = record.rounds(spec)
    return all(round_.is_adaptive for round_ in earlier) if earlier else spec.confirm.max_seeds is None


def fewest_and_most_runs(spec: Spec, record: Record) -> tuple[int, int]:
    """Return how many runs a verdict takes at the least, and how many a round may take at the most."""
    if spec.confirm is None:
        return 0, 0
    baselines = 1 if spec.baseline else 0
    configs = int(min(spec.confirm.configs, spec.most_trials - baselines))
    if not configs:
        return 0, 0
    if is_adaptive(spec, record):
        return 2 * adaptive.FIRST_SEEDS - 1, (configs + 1) * spec.confirm.most_adaptive_seeds
    return (configs + baselines) * spec.confirm.first_seeds, (configs + baselines) * spec.confirm.most_seeds


def missing_trials(spec: Spec, record: Record) -> list[tuple[Trial, int]]:
    """Return each contender with each seed on which it is now due to start."""
    round_ = next_round(spec, record)
    wanted = _state_of(spec, record, round_).wanted if round_ else []
    return [(record.trials[run.number], run.seed) for run in wanted if run.seed is not None and run not in record.by_id]


def conclude(spec: Spec, record: Record) -> Evidence | None:
    """Weigh every round. The answer is None until one has had its first seeds."""
    best: _Comparison | None = None
    for round_ in record.rounds(spec):
        latest = _state_of(spec, record, round_).latest
        if latest and (best is None or _supersedes(latest, best)):
            best = latest
    if best is None:
        return None
    found = best.finding
    runs = [run for run in record.confirmations if run.has_ended]
    runs.sort(
        key=lambda run: (record.trials[run.number].is_baseline, record.trials[run.number].rank, run.number, run.seed)
    )
    confirmation = Confirmation(
        verdict=found.verdict,
        gain=found.gain,
        interval=found.interval,
        runs=[ConfirmationRun(run.number, run.seed or 0, run.result_state, run.epochs, run.value) for run in runs],
        challenger=found.challenger,
        winner=_winner(spec, record, found),
        seeds_needed=found.seeds_needed,
        confidence=best.confidence,
    )
    seeds = best.seeds_of(found.challenger) or len({run.seed for run in best.runs})
    return Evidence(confirmation, seeds, best.is_seed_ignored)


def _supersedes(later: _Comparison, earlier: _Comparison) -> bool:
    """Say whether a later round changes the answer. It may do so by new runs, but never by leaving out old ones."""
    challenger = later.finding.challenger
    if later.runs <= earlier.runs or later.seeds_of(challenger) < earlier.seeds_of(challenger):
        return False
    if earlier.finding.verdict == "better" and later.finding.verdict != "better":
        confirmed = earlier.finding.challenger
        return later.seeds_of(confirmed) > earlier.seeds_of(confirmed)
    return True


def has_broken_down(spec: Spec, record: Record, trial: Trial) -> bool:
    """Say whether the config made a run diverge, fail or break a constraint. Lost or stopped runs do not count."""
    runs = [trial, *(run for run in record.confirmations if run.number == trial.number)]
    if any(run.is_bad and run.blamed for run in runs):
        return True
    return bool(trial.is_finished and constraints.breaches(spec, trial)) or trial.number in ruled_out(spec, record)


def dropped(record: Record) -> set[int]:
    """Return the searched trials that diverged or failed on a fresh seed."""
    broken = {run.number for run in record.confirmations if run.is_bad and run.blamed}
    return {number for number in broken if not record.trials[number].is_baseline}


def _winner(spec: Spec, record: Record, found: Finding) -> int | None:
    """Return the winner's number. Where nothing could be compared, the baseline stays if it may."""
    baseline = record.baseline
    if found.gain is not None or baseline is None or not baseline.is_finished:
        return found.winner
    is_able = baseline in ranked(spec, record.trials) and baseline.number not in ruled_out(spec, record)
    has_successor = found.winner is not None and has_broken_down(spec, record, baseline)
    return baseline.number if is_able and not has_successor else found.winner


def _seeds(spec: Spec, round_: Confirming) -> list[int]:
    """Return all the seeds that the round may use, in order."""
    used = (spec.search.seed, dotted.get(spec.config, round_.seed_key))
    first = spec.search.seed + 1
    return [seed for seed in range(first, first + round_.max_seeds + 1) if seed not in used][: round_.max_seeds]


def _contenders(spec: Spec, record: Record, round_: Confirming) -> list[Trial]:
    """Return the round's trials, without those that can no longer win, as after the constraints were edited."""
    trials = [record.trials[number] for number in round_.contenders]
    return [trial for trial in trials if trial.is_finished and not constraints.violation(spec, trial)]


def _state_of(spec: Spec, record: Record, round_: Confirming) -> _RoundState:
    """Return how far the round has come. A config is out of it once a person has stopped one of its runs."""
    trials = _contenders(spec, record, round_)
    seeds = _seeds(spec, round_)
    withdrawn = {run.number for run in record.confirmations if run.stopped_by and run.seed in seeds}
    if round_.is_adaptive:
        return _AdaptiveRound(spec, record, round_, trials, withdrawn).state()
    left = [trial for trial in trials if trial.number not in withdrawn]
    if any(not trial.is_baseline for trial in left):
        return _weigh_each_seed(spec, record, round_, left)
    before_the_stop = _weigh_each_seed(spec, record, round_, trials).latest
    return _RoundState([], before_the_stop)


class _AdaptiveRound:
    """It weighs all the runs that have ended, and gives the next to the best challenger whose case is open."""

    def __init__(
        self, spec: Spec, record: Record, round_: Confirming, trials: list[Trial], withdrawn: set[int]
    ) -> None:
        self._spec = spec
        self._record = record
        self._seeds = _seeds(spec, round_)
        self._withdrawn = withdrawn
        self._baseline = next((trial for trial in trials if trial.is_baseline), None)
        self._challengers = [trial for trial in trials if not trial.is_baseline]
        self._out = dropped(record) | ruled_out(spec, record)
        tried = (run.number for run in record.confirmations if not record.trials[run.number].is_baseline)
        self._turns = list(dict.fromkeys(tried))
        self._runs = {
            trial: [run for seed in self._seeds if (run := record.by_id.get(TrialId(trial.number, seed)))]
            for trial in trials
        }

    def state(self) -> _RoundState:
        if self._baseline is None:  # it no longer meets the constraints
            return _RoundState([], None)
        findings = {trial: found for trial in self._challengers if (found := self._weigh(trial, self._baseline))}
        runs = {run.id for runs in self._runs.values() for run in runs if run.has_ended}
        if not findings:
            wanted = self._wanted(self._baseline, findings)
            is_all_out = not wanted and any(trial.number in self._out for trial in self._challengers)
            nothing = _Comparison(Finding("worse", None, self._baseline.number), runs, adaptive.CONFIDENCE, False)
            return _RoundState(wanted, nothing if is_all_out else None)

        def standing(trial: Trial) -> tuple[bool, bool, float]:
            found = findings[trial]
            return found.verdict != "better", found.winner != trial.number, statistics.fmean(self._costs(trial))

        best = findings[min(findings, key=standing)]
        if ignores_its_seed(self._spec, self._record, best, self._baseline.number):
            unclear = Finding("unclear", best.challenger, self._baseline.number, best.gain)
            return _RoundState([], _Comparison(unclear, runs, adaptive.CONFIDENCE, True))
        return _RoundState(self._wanted(self._baseline, findings), _Comparison(best, runs, adaptive.CONFIDENCE, False))

    def _costs(self, trial: Trial) -> list[float]:
        return [run.cost for run in self._runs[trial] if run.is_finished]

    def _weigh(self, trial: Trial, baseline: Trial) -> Finding | None:
        """Return what the challenger's runs show, or None if it is out or has had too few."""
        fresh = self._costs(trial)
        if trial.number in self._out or len(fresh) < adaptive.FIRST_SEEDS:
            return None
        theirs = [baseline.cost, *self._costs(baseline)]
        has_successor = has_broken_down(self._spec, self._record, baseline)
        if len(theirs) < adaptive.FIRST_SEEDS:
            return Finding("unclear", trial.number, trial.number) if has_successor else None
        runs = adaptive.ChallengerRuns(trial.cost, fresh, theirs, self._turns.index(trial.number), len(self._seeds))
        found = runs.finding(trial.number, baseline.number)
        return dataclasses.replace(found, winner=trial.number, still_open=[]) if has_successor else found

    def _wanted(self, baseline: Trial, findings: dict[Trial, Finding]) -> list[TrialId]:
        if baseline.number in self._withdrawn:
            return []
        is_under_way = any(not run.has_ended for runs in self._runs.values() for run in runs)
        confirmed = [trial for trial, found in findings.items() if found.verdict == "better"]
        if has_broken_down(self._spec, self._record, baseline):
            to_beat = min((statistics.fmean(self._costs(trial)) for trial in findings), default=math.inf)
        else:
            rivals = [[baseline.cost, *self._costs(baseline)], *map(self._costs, confirmed)]
            to_beat = min(map(statistics.fmean, rivals))
        behind = [trial for trial, found in findings.items() if (found.gain or 0) < 0]
        for trial in sorted(self._challengers, key=behind.__contains__):  # those wait until the others have had a turn
            found = findings.get(trial)
            if trial in confirmed:
                break
            is_open = bool(found.still_open) if found else bool(self._runs[trial]) or trial.cost < to_beat
            if is_open and trial.number not in self._out | self._withdrawn:
                first = [TrialId(trial.number, seed) for seed in self._seeds[: adaptive.FIRST_SEEDS]]
                first += [TrialId(baseline.number, seed) for seed in self._seeds[: adaptive.FIRST_SEEDS - 1]]
                if is_under_way and not self._runs[trial]:
                    return []
                if is_under_way or any(run not in self._record.by_id for run in first):
                    return first
                if next_run := self._next_run(trial, baseline):
                    return [next_run]
        return []

    def _next_run(self, trial: Trial, baseline: Trial) -> TrialId | None:
        """Return a run of the side that has fewer results, or of the baseline if they are level."""
        is_behind = len(self._costs(trial)) <= len(self._costs(baseline))
        for side in (trial, baseline) if is_behind else (baseline, trial):
            runs = (TrialId(side.number, seed) for seed in self._seeds)
            if run := next((run for run in runs if run not in self._record.by_id), None):
                return run
        return None


def _weigh_each_seed(spec: Spec, record: Record, round_: Confirming, trials: list[Trial]) -> _RoundState:
    """Go through the seeds from the start each time, so that a resumed search decides as one that never stopped."""
    plan = SeedPlan(round_.seeds, round_.max_seeds, candidates=sum(not trial.is_baseline for trial in trials))
    if not plan.candidates:
        return _RoundState([], None)
    seeds = _seeds(spec, round_)
    baseline = next((trial.number for trial in trials if trial.is_baseline), None)
    remaining = [trial.number for trial in trials]
    # Those that are out on any seed are out from the first seed, or they would have pushed others out.
    out = dropped(record) | ruled_out(spec, record)
    wanted: dict[TrialId, None] = {}  # an ordered set
    latest = None
    for seed_count in range(plan.least_seeds, plan.most_seeds + 1):
        wanted |= dict.fromkeys(TrialId(number, seed) for seed in seeds[:seed_count] for number in remaining)
        runs = [record.by_id.get(run) for run in wanted]
        if not all(run and run.has_ended and not run.stopped_by for run in runs):
            break
        costs = _costs(record, remaining, seeds[:seed_count], out)
        finding = weigh(costs, baseline, plan, seed_count)
        is_seed_ignored = ignores_its_seed(spec, record, finding, baseline)
        if is_seed_ignored:
            finding = Finding(
                "unclear", finding.challenger, finding.winner if baseline is None else baseline, finding.gain
            )
        latest = _Comparison(finding, set(wanted), plan.confidence, is_seed_ignored)
        if len(costs[remaining[0]]) < plan.least_seeds:  # machines failed on some seeds
            continue
        if not finding.still_open or baseline is None:
            break
        remaining = [*finding.still_open, baseline]
    return _RoundState(list(wanted), latest)


def _costs(record: Record, numbers: list[int], seeds: list[int], out: set[int]) -> dict[int, list[float]]:
    """Return each config's cost on each seed. They are ordered by held-out loss, which breaks ties."""
    rows = [[record.by_id[TrialId(number, seed)] for number in numbers] for seed in seeds]
    rows = [row for row in rows if all(run.blamed for run in row)]  # a machine's failure says nothing of any config
    costs: dict[int, list[float]] = {number: [] for number in numbers}
    losses = dict.fromkeys(numbers, 0.0)
    for row in rows:
        for run in row:
            costs[run.number].append(run.cost if run.is_finished and run.number not in out else math.inf)
            losses[run.number] += tie_break(run.best_report)
    return {number: costs[number] for number in sorted(numbers, key=losses.__getitem__)}


def ruled_out(spec: Spec, record: Record) -> set[int]:
    """Return the contenders that broke a constraint on their first `seeds`, or on all in an adaptive round."""
    if not spec.constraints:
        return set()
    is_out: dict[int, bool] = {}
    for round_ in sorted(record.rounds(spec), key=lambda round_: round_.seeds):  # the most seeds decide
        seeds = _seeds(spec, round_)[: round_.max_seeds if round_.is_adaptive else round_.seeds]
        for trial in _contenders(spec, record, round_):
            runs = [record.by_id.get(TrialId(trial.number, seed)) for seed in seeds]
            ended = [run for run in runs if run and run.has_ended]
            if len(ended) >= round_.seeds:
                is_out[trial.number] = _breaks_a_constraint(spec, [run for run in ended if run.is_finished])
    return {number for number in is_out if is_out[number]}


def _breaks_a_constraint(spec: Spec, runs: Sequence[Trial]) -> bool:
    """Say whether the mean over the seeds breaks a limit, which the config may have met in the search by luck."""
    for name, limit in spec.constraints.items():
        values = [value for run in runs if (value := run.reported(name)) is not None]
        if values and limit.excess(statistics.fmean(values)) > 0:
            return True
    return False
