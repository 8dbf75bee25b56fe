"""The ledger of a search, in epochs.

`search.trainings` is a hard limit. A run reserves all that it may take as it starts, is charged for each epoch, and
releases the rest when it pauses or ends. So the limit holds with any number of workers.

Not counted are the part of an epoch that a kill cut off, one last evaluation after `max_epochs`, and the final scores.
A training that never ends by itself shows that only two epochs past `max_epochs`, and those two may pass the limit.
"""

import math

from tuner.record.events import Started
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Trainings
from tuner.search.confirmation import Confirmer
from tuner.search.enqueued import next_enqueued
from tuner.search.forecast.rungs import QUORUM
from tuner.search.pilots import MOST_TRAININGS, Pilots
from tuner.search.walk import Walk
from tuner.space.keys import memory_keys
from tuner.space.spec import Spec

_SHARE_TO_CONFIRM = 0.25
_GIVE_UP_AFTER = 5  # first trials that all fail, and as many more with each new try
_MOST_WITHOUT_EPOCH = 25  # trials in a row, which no budget of epochs would ever stop


class Ledger:
    def __init__(self, spec: Spec, record: Record) -> None:
        self.spec = spec
        self._record = record

    @property
    def training(self) -> int:
        """The epochs of one training: `max_epochs`, or a program's longest run once its baseline has ended."""
        record = self._record
        references = [record.baseline] if record.baseline and not record.baseline.is_past else self._full_size()
        if self.spec.command and any(trial.state == "completed" for trial in references):
            return max(run.furthest_epoch for run in record.by_id.values() if run.is_full_size)
        return self.spec.max_epochs

    def _full_size(self) -> list[Trial]:
        return [trial for trial in self._record.trials if trial.is_full_size]

    @property
    def limit(self) -> float:
        trainings = self.spec.search.most_trainings
        return trainings * self.training + 1e-9 if trainings else math.inf

    def charge(self, run: Trial) -> float:
        """Return what a run has cost so far. A smaller one pays by its share of the baseline's training."""
        if run.planned_epochs is None:
            return run.epochs_spent
        if run.is_side_run and not (run.reports or run.setups):
            return len(run.surplus)  # the epochs of a program that went on with its whole training
        return self._record.share_of(run) * run.runs_spent * self.training

    @property
    def spent(self) -> float:
        return sum(map(self.charge, self._record.by_id.values()))

    def trainings_spent(self) -> Trainings:
        record = self._record

        def in_trainings(*runs: Trial) -> float:
            return round(sum(map(self.charge, runs)) / self.training, 4)

        return Trainings(
            search=in_trainings(*record.trials),
            confirmation=in_trainings(*record.confirmations),
            total=in_trainings(*record.by_id.values()),
            pilots=in_trainings(*record.pilots, *record.checks),
        )

    @property
    def longest(self) -> int:
        """The epochs that a run may take: those of the longest that came to its own end, or else of a training."""
        lengths = [trial.epochs for trial in self._full_size() if trial.state == "completed"]
        return max(lengths) if lengths else self.training

    @property
    def price(self) -> int:
        """The epochs that a run is likely to take, which are fewer where patience has ended several trials."""
        lengths = [trial.epochs for trial in self._full_size() if trial.is_finished]
        return max(lengths) if len(lengths) >= QUORUM else self.longest

    def price_to_confirm(self, number: int) -> float:
        """Return the price of a config's confirmation run. Patience ends each seed at another epoch."""
        trial = self._record.trials[number]
        if trial.share < 1:
            return self._record.share_of(trial) * self.training
        return trial.epochs if trial.state == "completed" and not trial.is_past else self.price

    def _rest(self, trial: Trial, epochs: int, length: float) -> float:
        """Return what a run of this length has yet to pay. One that has outlasted it pays epoch by epoch."""
        if trial.planned_epochs is None:
            return max(length - epochs, 1 if epochs < self.training else 0)
        done = trial.done * epochs / trial.epochs if epochs else 0
        return self._record.share_of(trial) * self.training * (1 - done) if done <= 1 else 1

    def left(self, for_trial: Trial | None = None) -> float:
        """Return what is neither spent nor reserved by another. A run that is never pruned may take a trial's share."""
        if not self.spec.search.trainings:
            return math.inf
        left = self.limit - self.spent
        comes_first = for_trial is not None and not for_trial.is_prunable
        for other in set(self._record.in_state("running")) - {for_trial}:
            length: float = self.training if other.is_baseline else self.longest
            if other.is_confirmation:
                length = self.price_to_confirm(other.number)
            left -= self._rest(other, other.epochs, 0 if comes_first and other.is_prunable else length)
        return left

    def can_finish(self, trial: Trial, from_epoch: int | None = None, held: float = 0) -> bool:
        if not self.spec.search.trainings:
            return True
        length = self.price_to_confirm(trial.number) if trial.is_confirmation else self.price
        return self._rest(trial, trial.epochs if from_epoch is None else from_epoch, length) <= self.left(trial) - held

    def held_back(self) -> int:
        """Return the epochs that the search leaves for confirmation: more, while there is something to confirm."""
        confirm = self.spec.confirm
        if not (self.spec.search.trainings and confirm):
            return 0
        confirmer = Confirmer(self.spec, self._record)
        runs, most = confirmer.fewest_and_most_runs()
        to_search = QUORUM if confirm.top or confirm.seeds or confirm.max_seeds else runs
        lengths = [length for length in (self.longest, self.price) if (runs + to_search) * length <= self.limit]
        is_under_way = any(not run.has_ended for run in self._record.confirmations)
        if lengths and (is_under_way or confirmer.due() or not self._record.trials):
            runs = max(runs, min(most, int(_SHARE_TO_CONFIRM * self.limit / lengths[0])))
        return runs * lengths[0] if lengths else 0

    @property
    def most_trials(self) -> float:
        """The trial budget, or less if the space holds fewer configs. A trial outside the ranges uses up none,
        and a past run comes on top.
        """
        spec, trials = self.spec, self._record.trials
        is_as_planned = not self._record.changes.space and not any(trial.chosen for trial in trials)
        past_runs = len(trials) - len(self._record.fresh_trials)
        if spec.size == math.inf:
            return spec.most_trials + past_runs
        if is_as_planned and all(trial.is_full_size for trial in trials):
            return spec.most_trials
        tried = {spec.key_of(trial.params) for trial in trials if spec.holds(trial.params)}
        untried = spec.conditions.size() - len(tried)
        return min(spec.trial_budget + past_runs, len(trials) + untried)

    @property
    def most_epochs(self) -> float:
        """The most that the search and its confirmation can take, if nothing is trained twice."""
        search = self.most_trials * self.training
        if self.spec.search.epochs and self.spec.concurrency:  # the trials that have started may run to their end
            search = min(search, self.spec.search.epochs - 1 + self.spec.concurrency * self.training)
        _, runs = Confirmer(self.spec, self._record).fewest_and_most_runs()
        pilots = MOST_TRAININGS * self.training if self._record.pilots or Pilots(self.spec, self._record).may_run else 0
        return min(round(self.limit, 6), search + pilots + runs * self.training)

    @property
    def is_open(self) -> bool:
        """Whether trials may still start or be promoted, by all but `search.trainings` and `search.trials`."""
        limits, record = self.spec.search, self._record
        has_epochs = not limits.epochs or record.epochs < limits.epochs
        has_time = not limits.time_limit or record.seconds < limits.time_limit
        return has_epochs and has_time and not (record.is_finishing or record.is_void)

    def allows_new_trial(self, held: float = 0, share: float = 1) -> bool:
        has_trials_left = len(self._record.trials) < self.most_trials
        is_paid_for = share * self.price <= self.left() - held
        return has_trials_left and self.is_open and is_paid_for and not self.reason_to_give_up()

    def allows_pilot(self, pilot: Started) -> bool:
        """Whether it may start. One that looks for the rate must leave enough for the whole trial that follows."""
        last = self._record.pilots[-1] if self._record.pilots else None
        price = (self._record.share_of(last) if last else pilot.share) * self.training
        if pilot.trial.seed is None:
            return self.allows_new_trial(held=price)
        return price <= self.left()

    def allows_added_trial(self) -> bool:
        """Whether a config that a person added may start. It may take what is held back for confirmation."""
        return bool(self._record.waiting_configs) and not self._record.is_finishing and self.price <= self.left()

    def pays_for_added(self, place: int) -> bool:
        """Whether `search.trainings` leaves enough for the config at this place in the queue, counting from 1."""
        return place * self.price <= self.left()

    def has_runs_to_start(self) -> bool:
        return self.has_trials_to_start() or self.allows_added_trial() or bool(self.affordable_confirmation_runs())

    def has_trials_to_start(self) -> bool:
        """Whether the search has a trial or a pilot that it wants, and can pay for."""
        spec, record = self.spec, self._record
        walk = Walk(spec, record)
        if (pilot := walk.pilots.due()) and self.allows_pilot(pilot):
            return True
        if (step := walk.next()) and self.allows_new_trial(share=step.share):
            return True
        is_wanted = not spec.search.is_auto or walk.leaves_it_to_the_sampler or next_enqueued(spec, record)
        return bool(is_wanted) and self.allows_new_trial()

    def reason_to_give_up(self) -> str | None:
        """Return why no more trials start although there is budget left, or None."""
        record = self._record
        ended = [trial for trial in record.fresh_trials if trial.has_ended]
        latest = [trial for trial in ended[-_MOST_WITHOUT_EPOCH:] if trial.driver == record.driver]
        if sum(not trial.reports for trial in latest) == _MOST_WITHOUT_EPOCH:
            return f"{len(latest)} trials in a row failed before their first epoch"
        if any(trial.state != "failed" for trial in ended):
            return None
        if memory_keys(self.spec.space):  # a smaller config may yet fit
            ended = [trial for trial in ended if not trial.may_lack_memory]
        return "the first trials all failed" if len(ended) >= _GIVE_UP_AFTER * max(1, record.drivers) else None

    def affordable_confirmation_runs(self) -> list[Started]:
        """Return a pilot that would show the noise, or else the confirmation runs that are due, if all are paid for."""
        confirmer = Confirmer(self.spec, self._record)
        if (pilot := confirmer.pilot_due()) and self.allows_pilot(pilot):
            return [pilot]
        if any(not pilot.has_ended for pilot in self._record.pilots):
            return []
        due = confirmer.due()
        if sum(self.price_to_confirm(run.number) for run in due) > self.left():
            return []
        trials = [self._record.trials[run.number] for run in due]
        return [
            Started(run, trial.params, share=trial.share, epochs=trial.planned_epochs)
            for run, trial in zip(due, trials, strict=True)
        ]
