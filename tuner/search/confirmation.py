"""Confirmation trains the best configs and the baseline again on fresh seeds, until the evidence is clear.

There is a test after every run, as in a group sequential design (Pocock, 1977). Its risk falls with each run and each
challenger, so that all add up to 5% or less: `benchmarks/confirmation.py` measures that. The verdict follows from the
runs in the record alone. `confirm` only says which runs are due.
"""

import functools
import itertools
import math
from collections import defaultdict
from statistics import fmean

from tuner.record.events import Confirming, Started, TrialId
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.reports.twins import repeated_seeds
from tuner.result import Confirmation, ConfirmationRun
from tuner.search.first_look import FirstLook, used_seeds
from tuner.search.noise import noise_of_metric
from tuner.search.pilots import Pilots
from tuner.search.ranking import ranked
from tuner.search.significance import A_DOZEN, LEAST_RUNS, Comparison, compare
from tuner.space.spec import Spec

_FEWEST_RUNS = 2 * LEAST_RUNS - 1  # the baseline has its run in the search
_RISK = 0.01  # of the first challenger's first test, and of its last
_MOST_AUTO_SEEDS = 4  # of each config, which is what `trainings: auto` can pay for


class Confirmer:
    """What the confirmation runs show, and which are due, as of the record when this is made."""

    def __init__(self, spec: Spec, record: Record) -> None:
        self._spec = spec
        self._record = record
        self._runs: dict[Trial, list[Trial]] = defaultdict(list)
        """The runs of each config, in the order of their first."""
        for run in record.confirmations:
            self._runs[record.trials[run.number]].append(run)
        self._tried = [trial for trial in self._runs if not trial.is_baseline]
        self._repeated = repeated_seeds(spec, record)
        others = [trial for trial in record.trials if trial.share == 1 and not trial.is_baseline]
        self.unpicked = others[0] if record.pilots and len(others) == 1 and not others[0].is_past else None
        """The one trial that pilots chose. It was not picked for its luck, so its own run counts like a fresh one."""
        self.over_a_limit = [trial for trial in self._runs if self._is_over_a_limit(trial)]
        """The configs whose mean over fresh seeds breaks a constraint, which they had met by luck."""
        self.broken = [trial for trial in self._runs if math.inf in self._costs(trial)]
        """The configs that diverged or failed on a fresh seed."""
        able = [trial for trial in ranked(spec, record.trials) if trial.is_finished]
        self._baseline = record.baseline if record.baseline in able else None
        searched = [trial for trial in able if not trial.is_baseline]
        top = searched[: spec.confirm.configs if spec.confirm else 0]
        self._out = {*self.over_a_limit, *self.broken}
        contenders = {*top, *self._tried} - self._out
        self._challengers = [trial for trial in searched if trial in contenders]
        self._reference = None if self._baseline in self.over_a_limit else self._baseline
        """The baseline, if it can still win."""

    # What the runs show

    def _counted(self, trial: Trial) -> list[Trial]:
        """Return a config's runs that are evidence, which no repeat is, nor one that a machine or a person ended."""
        ended = [run for run in self._runs.get(trial, []) if run.has_ended and run.blamed]
        return [run for run in ended if run.is_bad or run.seed not in self._repeated]

    def _costs(self, trial: Trial) -> list[float]:
        fresh = [run.cost if run.is_finished else math.inf for run in self._counted(trial)]
        return [trial.cost, *fresh] if trial.is_baseline or trial is self.unpicked else fresh

    def _is_over_a_limit(self, trial: Trial) -> bool:
        runs = [run for run in self._counted(trial) if run.is_finished]
        for name, limit in self._spec.constraints.items():
            values = [value for run in runs if (value := run.reported(name)) is not None]
            if len(values) >= LEAST_RUNS and limit.excess(fmean(values)) > 0:
                return True
        return False

    @functools.cached_property
    def _first_look(self) -> FirstLook | None:
        """What the search's own runs show, unless there are fresh seeds, or the user has asked for a number of them."""
        spec, record = self._spec, self._record
        is_wanted = self.settings.is_adaptive if self.settings else spec.search.is_auto
        leader = next((trial for trial in ranked(spec, record.trials) if trial.is_finished), None)
        if not (is_wanted and self._baseline and leader) or record.confirmations or record.is_void:
            return None
        return FirstLook(spec, record, self._baseline, leader) if leader.cost < self._baseline.cost else None

    def pilot_due(self) -> Started | None:
        return self._first_look.pilot_due() if self._first_look else None

    @property
    def is_seed_ignored(self) -> bool:
        """Whether every run has only repeated an earlier one."""
        if self._first_look:
            return self._first_look.is_seed_ignored
        seeds = {run.seed for run in self._record.confirmations if run.is_finished}
        return len(seeds) >= LEAST_RUNS and seeds == self._repeated

    def seeds_of(self, number: int | None) -> int:
        """Count the fresh seeds that a config has had, or else that any has."""
        return len({run.seed for run in self._record.confirmations if run.blamed and number in (None, run.number)})

    @functools.cached_property
    def _comparisons(self) -> dict[Trial, Comparison]:
        """The comparison of each challenger that has had enough runs, best first."""
        theirs = self._costs(self._reference) if self._reference else [math.inf] * LEAST_RUNS
        last_seeds = {round_.max_seeds for round_ in self._record.rounds}
        found = {}
        for trial in self._challengers:
            fresh = self._costs(trial)
            if min(len(fresh), len(theirs)) >= LEAST_RUNS:
                last_risk = _RISK / (1 + self._tried.index(trial)) ** 2
                runs = _FEWEST_RUNS if len(fresh) in last_seeds else len(fresh) + len(theirs) - 1
                own = None if trial is self.unpicked else trial.cost
                known = noise_of_metric(self._spec, self._record, self._reference, trial) if self._reference else None
                found[trial] = compare(fresh, own, theirs, last_risk * _FEWEST_RUNS / runs, last_risk, known)

        def standing(trial: Trial) -> tuple[bool, bool, float]:
            return found[trial].verdict != "better", not found[trial].is_favoured, fmean(self._costs(trial))

        return {trial: found[trial] for trial in sorted(found, key=standing)}

    def result(self) -> Confirmation | None:
        """Return the verdict, or None while the runs show nothing."""
        if stated := self._stated():
            return stated
        if self._first_look:
            return self._first_look.result()
        runs = self._ended_runs()
        baseline = self._reference.number if self._reference else None
        if self.is_seed_ignored and self._challengers:
            first = self._challengers[0].number
            return Confirmation("unclear", None, None, runs, first, first if baseline is None else baseline, None)
        for trial, found in self._comparisons.items():
            winner = trial.number if found.is_favoured or self._is_backed_by_pilots(trial) else baseline
            needed = found.seeds_needed if found.verdict == "unclear" else None
            return Confirmation(found.verdict, found.gain, found.interval, runs, trial.number, winner, needed)
        if self._tried and self._out.issuperset(self._tried) and not self.due():
            return Confirmation("unclear" if baseline is None else "worse", None, None, runs, None, baseline, None)
        return None

    def _is_backed_by_pilots(self, trial: Trial) -> bool:
        """Whether the pilots and the whole runs both put it ahead, by enough that a dozen seeds would show it."""
        found = self._comparisons[trial]
        is_ahead = (found.gain or 0) > 0 and (found.seeds_needed or math.inf) <= A_DOZEN
        if not is_ahead or self._reference is None:
            return False
        return Pilots(self._spec, self._record).prefer(trial, self._reference)

    def _ended_runs(self) -> list[ConfirmationRun]:
        runs = []
        for trial in sorted(self._runs, key=lambda trial: (trial.is_baseline, trial.rank, trial.number)):
            for run in filter(lambda run: run.has_ended, self._runs[trial]):
                runs.append(ConfirmationRun(run.number, run.seed or 0, run.result_state, run.epochs, run.value))
        return runs

    def _stated(self) -> Confirmation | None:
        """Return the verdict that the user has been given, unless there are new runs or its configs cannot win."""
        stated = self._record.verdict
        if stated is None or set(stated.runs) != set(self._ended_runs()):
            return None
        able = {trial.number for trial in ranked(self._spec, self._record.trials)}
        return stated if {stated.challenger, stated.winner} <= {None, *able} else None

    # Which runs are due

    @functools.cached_property
    def settings(self) -> Confirming | None:
        """The settings of new runs. Confirmation keeps to the way that it began, unless `top` or `seeds` is given."""
        confirm, record = self._spec.confirm, self._record
        if confirm is None:
            return None
        if record.trials:
            awaits_baseline = record.baseline is not None and not record.baseline.has_ended
        else:
            awaits_baseline = bool(self._spec.baseline)
        has_baseline = self._baseline is not None or awaits_baseline
        began_so = record.rounds[-1].is_adaptive if record.rounds else confirm.max_seeds is None
        is_adaptive = has_baseline and began_so and not (confirm.top or confirm.seeds)
        max_seeds = confirm.most_adaptive_seeds if is_adaptive else confirm.most_seeds
        return Confirming(max_seeds, confirm.seed_key, is_adaptive)

    def fewest_and_most_runs(self) -> tuple[int, int]:
        """Return how many runs a verdict takes at the least, and how many it may take at the most."""
        confirm, settings = self._spec.confirm, self.settings
        baselines = 1 if self._spec.baseline else 0
        if not (confirm and settings and self._spec.most_trials > baselines):
            return 0, 0
        configs = int(min(confirm.configs + baselines, self._spec.most_trials))
        return _FEWEST_RUNS if settings.is_adaptive else configs * confirm.first_seeds, configs * settings.max_seeds

    def due(self) -> list[TrialId]:
        """Return the runs to start now. Only some of them would show nothing."""
        confirm, settings = self._spec.confirm, self.settings
        if not (confirm and settings) or self._record.is_void:
            return []
        if any(run.voids_the_search for run in self._record.confirmations):
            return []
        if self._first_look and self._first_look.settles_it:
            return []
        challengers = [trial for trial in self._challengers if not self._is_withdrawn(trial)]
        if settings.is_adaptive:
            first_seeds = self._first_seeds([trial for trial in challengers if trial in self._tried])
        else:
            needs_baseline = challengers or self.over_a_limit  # it may break that limit too
            first_seeds = dict.fromkeys([*challengers, self._baseline] if needs_baseline else [], confirm.first_seeds)
        missing = self._runs_up_to(first_seeds, settings)
        if missing or any(not run.has_ended for run in self._record.confirmations):
            return missing
        return self._more_runs(challengers, settings)

    def _is_withdrawn(self, trial: Trial | None) -> bool:
        """Whether a person has stopped one of its runs. With the baseline, that ends the confirmation."""
        runs = [run for config in (trial, self._baseline) if config for run in self._runs.get(config, [])]
        return any(run.stopped_by for run in runs)

    def _first_seeds(self, challengers: list[Trial]) -> dict[Trial | None, int]:
        """Return the seeds that each config needs for a first test.

        Each challenger brings a new run of the baseline, so that not all of them meet the same unlucky pair.
        """
        seeds: dict[Trial | None, int] = {trial: LEAST_RUNS - (trial is self.unpicked) for trial in challengers}
        return seeds | {self._baseline: len({*self._tried, *challengers})} if challengers else {}

    def _more_runs(self, challengers: list[Trial], settings: Confirming) -> list[TrialId]:
        """Return the next runs for the best challenger whose verdict is open. Those that are behind come last."""
        if self._baseline is None or self.is_seed_ignored:
            return []
        found = self._comparisons
        stated = self._stated()
        confirmed = {trial.number for trial in found if found[trial].verdict == "better"}
        if stated and stated.verdict == "better" and stated.challenger:
            confirmed.add(stated.challenger)
        behind = [trial for trial in found if (found[trial].gain or 0) < 0]
        ahead_of_confirmed = itertools.takewhile(lambda trial: trial.number not in confirmed, challengers)
        for trial in sorted(ahead_of_confirmed, key=behind.__contains__):
            if self._is_open(trial, settings) and (runs := self._next_runs(trial, self._baseline, settings)):
                return runs
        return []

    def _is_open(self, trial: Trial, settings: Confirming) -> bool:
        """Whether more runs might show that the challenger is better."""
        is_auto = self._spec.search.is_auto
        if trial not in self._tried:
            if is_auto and not self._out.issuperset(self._tried):  # the runner-up would cost as much again
                return False
            rivals = [rival for rival, found in self._comparisons.items() if found.is_favoured] + [self._baseline]
            return all(trial.cost < fmean(self._costs(rival)) for rival in rivals if rival)
        found = self._comparisons.get(trial)
        if found is None:  # some of its runs are no evidence
            return True
        has_a_chance = found.is_favoured or (found.seeds_at_best or math.inf) <= settings.max_seeds
        if is_auto:  # a shorter run that is ahead is worth taking, whether or not it is better
            is_taken = trial.share < 1 and found.is_favoured
            has_a_chance = (found.seeds_at_best or math.inf) <= _MOST_AUTO_SEEDS and not is_taken
        return has_a_chance and self._baseline not in self._out

    def _next_runs(self, trial: Trial, baseline: Trial, settings: Confirming) -> list[TrialId]:
        if trial not in self._tried:
            return self._runs_up_to(self._first_seeds([trial]), settings)
        sides = sorted([trial, baseline], key=self._seeds_had)  # the challenger first, if they are level
        return self._runs_up_to({side: self._seeds_had(side) + 1 for side in sides}, settings)[:1]

    def _seeds_had(self, trial: Trial) -> int:
        """Count a config's runs, but for those that a machine's fault ended."""
        return sum(run.blamed for run in self._runs.get(trial, []))

    def _runs_up_to(self, seeds: dict[Trial | None, int], settings: Confirming) -> list[TrialId]:
        """Return the runs that bring each config to its number of seeds. A lost run gives way to the next seed."""
        spec, record = self._spec, self._record
        used = used_seeds(spec, record, settings.seed_key)
        fresh = (seed for seed in itertools.count(spec.search.seed + 1) if seed not in used)
        with_spares = list(itertools.islice(fresh, 2 * settings.max_seeds))
        runs = []
        for trial, count in seeds.items():
            if trial and trial not in self._out:
                ids = [TrialId(trial.number, seed) for seed in with_spares]
                missing = max(0, min(count, settings.max_seeds) - self._seeds_had(trial))
                runs += [run for run in ids if run not in record.by_id][:missing]
        return runs
