"""The budget decides whether a trial may start, and whether it may train another epoch.

`search.trainings` is a hard limit. Every running trial is taken to have paid for the epoch that it is in, so the limit
holds with any number of workers. What the baseline, the likely winner and confirmation still need is held back.
"""

import math
import re
import statistics

from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Confirmation, Trainings
from tuner.search.confirmation import rounds
from tuner.space.spec import Spec

_GIVE_UP_AFTER = 5  # first trials that all fail the same way
_MOST_WITHOUT_EPOCH = 25  # trials in a row, which no budget of epochs would ever stop
_SHARE_TO_CONFIRM = 0.25
_MOST_RUNS_HELD_BACK = 12
_LEAST_TO_SEARCH = 3  # trainings. With fewer left, confirmation gets none
_SHARE_TO_FINISH = 0.7  # of the search's trainings after the baseline. The rest is for first epochs
_LENGTH_AFTER_A_PROBE = 0.85  # of a whole run
_MOST_PROBES = 12
_NUMBER = re.compile(r"[-+.\de]*\d")


def most_trials(spec: Spec, record: Record) -> float:
    """Return the trial budget, or less if the space holds fewer configs. A trial outside the ranges uses up none."""
    is_as_planned = not record.changes.space and not any(trial.chosen for trial in record.trials)
    if is_as_planned or spec.size == math.inf:
        return spec.most_trials
    tried = {spec.key_of(trial.params) for trial in record.trials if spec.holds(trial.params)}
    return min(spec.trial_budget, len(record.trials) + spec.conditions.size() - len(tried))


def whole_length(spec: Spec, record: Record) -> int:
    """Return the epochs of one training: `max_epochs`, or a program's longest run once its baseline has ended."""
    references = [record.baseline] if record.baseline else record.trials
    if not (spec.command and any(trial.state == "completed" for trial in references)):
        return spec.max_epochs
    return max(trial.furthest_epoch for trial in record.by_id.values())


def epoch_limit(spec: Spec, record: Record) -> float:
    """Return the most epochs that may be trained in all."""
    trainings = spec.search.trainings
    return math.floor(trainings * whole_length(spec, record) + 1e-9) if trainings else math.inf


def most_epochs(spec: Spec, record: Record) -> float:
    """Return the most epochs that the search and its confirmation can take, if nothing is trained twice."""
    length = whole_length(spec, record)
    search = most_trials(spec, record) * length
    if spec.search.epochs and spec.concurrency:  # the trials that have started may run to their end
        search = min(search, spec.search.epochs - 1 + spec.concurrency * length)
    confirmation = rounds.fewest_and_most_runs(spec, record)[1] * length
    return min(epoch_limit(spec, record), search + confirmation)


def trainings_spent(spec: Spec, record: Record) -> Trainings:
    epochs = (record.epochs_spent("baseline", "search"), record.epochs_spent("confirmation"), record.epochs_spent())
    return Trainings(*(round(part / whole_length(spec, record), 4) for part in epochs))


def runs_held_back(spec: Spec, record: Record) -> int:
    """Return how many trainings the search leaves for confirmation."""
    trainings = spec.search.trainings
    if not (trainings and spec.confirm):
        return 0
    fewest, most = rounds.fewest_and_most_runs(spec, record)
    is_asked_for = spec.confirm.top or spec.confirm.seeds or spec.confirm.max_seeds
    if trainings - fewest < (_LEAST_TO_SEARCH if is_asked_for else max(_LEAST_TO_SEARCH, fewest)):
        return 0
    return max(fewest, min(most, _MOST_RUNS_HELD_BACK, int(_SHARE_TO_CONFIRM * trainings)))


class Budget:
    """A budget answers, from the record, what the limits of `search` still allow."""

    def __init__(self, spec: Spec, record: Record) -> None:
        self.spec = spec
        self._record = record
        self._ended_without_epoch = 0
        self._is_void = any(trial.voids_the_search for trial in record.trials)
        # A second attempt goes a little further than the first, in case those configs really were all bad.
        self._give_up_at = max(_GIVE_UP_AFTER, len(record.trials) + 2)

    @property
    def _length(self) -> int:
        return whole_length(self.spec, self._record)

    def count_ending(self, trial: Trial) -> None:
        self._ended_without_epoch = 0 if trial.reports else self._ended_without_epoch + 1
        self._is_void |= trial.voids_the_search and trial.role != "confirmation"

    def allows_new_trial(self) -> bool:
        started = len(self._record.trials)
        # The first test spares a scan of every trial.
        has_trials_left = started < self.spec.most_trials or started < most_trials(self.spec, self._record)
        return has_trials_left and self.allows_promotion() and self._can_afford_a_new_trial() and not self.gave_up()

    def allows_promotion(self) -> bool:
        """Say whether a paused trial may go on. It is no new trial, but it spends epochs and time."""
        limits = self.spec.search
        if self._record.is_finishing or self._is_void:
            return False
        if limits.epochs and self._record.epochs >= limits.epochs:
            return False
        return not (limits.time_limit and self._record.seconds >= limits.time_limit)

    def owes_a_whole_trial(self) -> bool:
        """Say whether a limit on time or epochs has come while every searched config has had only its first epochs."""
        searched = [trial for trial in self._record.trials if trial.role == "search"]
        has_one = any(trial.is_finished or trial.state == "running" for trial in searched)
        return not (has_one or self._record.is_finishing or self._is_void or self.allows_promotion())

    def _can_afford_a_new_trial(self) -> bool:
        """The first trial may also take what is held back, since there is no search without it."""
        return not self._record.trials or self.allows_added_trial()

    def _in_flight(self, but: Trial | None = None) -> list[Trial]:
        return [trial for trial in self._record.by_id.values() if trial.state == "running" and trial is not but]

    def _needs(self, trial: Trial, is_in_flight: bool) -> int:
        """Return the epochs that the trial needs to reach its end, besides one that it is in."""
        return max(0, self._length - trial.epochs - is_in_flight)

    def _left(self, but: Trial | None = None) -> float:
        """Return the epochs that are neither spent, nor under way, nor owed to a run that is never pruned."""
        if not self.spec.search.trainings:
            return math.inf
        left = epoch_limit(self.spec, self._record) - self._record.epochs_spent()
        for trial in self._in_flight(but):
            is_training = trial.epochs < self._length
            left -= is_training if trial.role == "search" else self._needs(trial, is_in_flight=False)
        return left

    def _left_for_trials(self, but: Trial | None = None) -> float:
        """Return what the sampler's trials may still spend."""
        record = self._record
        held_back = runs_held_back(self.spec, record) * self._length
        baseline = record.baseline
        if baseline and baseline.state == "cut off":
            held_back += self._needs(baseline, is_in_flight=False)
        return self._left(but) - held_back

    def allows_epoch(self, trial: Trial, favourite: Trial | None, from_epoch: int | None = None) -> bool:
        """Say whether a trial may train one more epoch. It must still be able to end, and so must the `favourite`.

        Args:
            trial: A trial that has just reported, or that waits for a worker.
            favourite: The unfinished trial that is likeliest to win, if any is ahead of those that have finished.
            from_epoch: The epoch of the checkpoint from which it would go on, if that is not its latest.
        """
        if not self.spec.search.trainings:
            return True
        epochs = trial.epochs if from_epoch is None else from_epoch
        if trial.role != "search" or trial is favourite:  # finishing these matters more than confirming
            return self.can_finish(trial, epochs)
        needs = max(1, self._whole_run() - epochs)
        return needs <= self._left_for_trials(trial) and self.spares_an_epoch(favourite, but=trial)

    def can_finish(self, trial: Trial, from_epoch: int) -> bool:
        needs = self._length - from_epoch
        if trial.role == "search":
            needs = min(needs, max(1, self._whole_run() - from_epoch))
        return needs <= self._left(trial)

    def spares_an_epoch(self, favourite: Trial | None, but: Trial | None = None) -> bool:
        """Say whether the favourite could still be finished, after another trial has had an epoch."""
        needs = self._needs(favourite, is_in_flight=favourite.state == "running") if favourite else 0
        return needs < self._left_for_trials(but)

    def has_room_for_another(self) -> bool:
        """Say whether one more trial may run beside the others. Half of what is left waits for what they will show."""
        running = sum(trial.role == "search" for trial in self._in_flight()) if self.spec.search.trainings else 0
        return not running or (running + 1) * self._length <= self._left_for_trials() / 2 + self._length

    def allows_added_trial(self) -> bool:
        """Say whether a config that a person added may start. No limit but `search.trainings` holds it back."""
        return self._left_for_trials() >= self._whole_run()

    def ends_with(self, trial: Trial) -> bool:
        """Say whether the budget is spent just as the trial reaches the length at which the others all ended."""
        lengths = [other.epochs for other in self._record.trials if other.state == "completed"]
        return len(lengths) > 1 and set(lengths) == {trial.epochs} and self._left(trial) < 1

    def _whole_run(self) -> int:
        """Return the epochs that a trial is taken to need: `max_epochs`, or fewer if the training ends by itself."""
        lengths = [trial.epochs for trial in self._record.trials if trial.state == "completed"]
        return math.ceil(statistics.fmean(lengths)) if lengths else self._length

    def allows_runs(self, count: int) -> bool:
        """Say whether this many more confirmation runs can be trained to their end."""
        return count * self._length <= self._left()

    def affordable_runs(self) -> list[tuple[Trial, int]]:
        """Return the confirmation runs that are due, if all can be paid for. Only some of them would show nothing."""
        missing = rounds.missing_trials(self.spec, self._record)
        return missing if self.allows_runs(len(missing)) else []

    def stops_trials_at_max_epochs(self) -> bool:
        """Say whether a trial must be stopped at its last epoch, as the training has shown that it would not end."""
        return bool(self.spec.search.trainings) and any(trial.ran_past_the_end for trial in self._record.trials)

    def is_probing(self, but: Trial | None = None) -> bool:
        """Say whether a new trial gets only its first epochs, so that several are compared before any is finished.

        Args:
            but: A running trial. The answer is then as it was before that trial started.
        """
        if not (self.spec.search.trainings and self.allows_promotion()):
            return False
        probes = sum(trial.role == "search" and trial is not but for trial in self._record.trials)
        left = self._left_for_trials(but)
        length = self._whole_run()
        trainings = (left + self._record.epochs_spent("search")) / length
        to_finish = max(1, round(_SHARE_TO_FINISH * trainings))
        left += but.epochs if but else 0
        return probes < _MOST_PROBES and left >= length + (to_finish - 1) * length * _LENGTH_AFTER_A_PROBE

    def gave_up(self) -> str | None:
        """Return the reason why no more trials start although there is budget left, or None."""
        if self._ended_without_epoch >= _MOST_WITHOUT_EPOCH:
            return f"{self._ended_without_epoch} trials in a row failed before their first epoch"
        return "the first trials all failed alike" if have_failed_alike(self._record, self._give_up_at) else None


def have_failed_alike(record: Record, at_least: int = _GIVE_UP_AFTER) -> bool:
    """Say whether all the trials that have ended failed for one reason, and are enough to give up on."""
    if any(trial.has_ended and trial.state != "failed" for trial in record.trials):
        return False
    reasons = [_NUMBER.sub("#", trial.reason) for trial in record.trials if trial.state == "failed"]
    return len(reasons) >= at_least and len(set(reasons)) == 1


def trainings_to_find_out(spec: Spec, record: Record, found: Confirmation | None, seeds: int | None = None) -> int:
    """Return about how many more trainings would settle the verdict, or 0 unless `search.trainings` is in the way.

    Args:
        spec: The space file, as it was understood.
        record: The search's events.
        found: What confirmation has shown so far.
        seeds: The seeds that each config is to get, if that is more than `confirm` allows now.
    """
    if not (spec.search.trainings and all(trial.has_ended for trial in record.by_id.values())):
        return 0
    budget = Budget(spec, record)
    due = len(rounds.missing_trials(spec, record))
    if (budget.allows_new_trial() and not record.finished_early) or not (
        seeds or (due and not budget.allows_runs(due))
    ):
        return 0
    needed = seeds or (found.seeds_needed if found else None) or 0
    if not seeds and (round_ := rounds.next_round(spec, record)):
        needed = min(needed, round_.max_seeds)
    return max(due, 2 * needed - len(record.confirmations), 1)
