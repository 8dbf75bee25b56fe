"""Describe what a granted request did."""

import math
from typing import assert_never

from tuner.record.events import Added, Changed, Ended, Finishing
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.search.budget import Ledger
from tuner.space.params import listed

TOO_LOW_A_BUDGET = "the budget is too low for it, so it waits until you raise search.trainings"


def describe(event: Added | Changed | Finishing | Ended) -> str:
    match event:
        case Added():
            values = " ".join(f"{key}={listed([value])}" for key, value in event.params.items())
            return f"Added {values or 'a trial'}."
        case Changed():
            if event.changes:
                return f"Now {event.changes.describe()}."
            return "Nothing changed: it is so already, or the space file has changed it since."
        case Finishing():
            return "The search finishes: nothing new starts, and running trials end in their own time."
        case Ended():
            return f"Stopped {event.trial.label}."
        case _:
            assert_never(event)


def of_stop(run: RunFolder, trials: list[Trial]) -> str:
    return f"Stopped {', '.join(trial.label for trial in trials)}. {price_of_stop(run, trials[0])}".strip()


def price_of_stop(run: RunFolder, trial: Trial) -> str:
    """Say what the result loses by a stop of this trial, if it loses more than the trial."""
    if trial.is_baseline:
        return "That is the baseline, so the result has nothing to be compared with."
    if not trial.is_confirmation:
        return ""
    if run.record.trials[trial.number].is_baseline:
        return "The baseline is then out of the confirmation, so no gain over it can be confirmed."
    return "Its config gets no more seeds, for good, so its gain may never be confirmed."


def with_caveats(run: RunFolder, event: Added | Changed) -> str:
    """Describe the event, and add what its sender may not expect. The event must already be in the record."""
    spec = run.spec
    sentences = [describe(event)]
    if isinstance(event, Added):
        outside = [key for key, value in event.params.items() if not spec.space[key].holds(value)]
        sentences += [f"Its {key} lies outside the range." for key in outside]
        if not Ledger(spec, run.record).pays_for_added(len(run.record.waiting_configs)):
            sentences.append(f"But {TOO_LOW_A_BUDGET}.")
    elif event.changes:
        is_of_the_budget = event.changes.search.keys() & {"trainings", "trials", "epochs", "time_limit"}
        if is_of_the_budget and spec.search.trials is None:
            if spec.trial_budget == math.inf:
                sentences.append("The number of trials has no limit.")
            else:
                sentences.append(f"The default of {spec.trial_budget} trials holds.")
        if not run.record.is_finishing and not Ledger(spec, run.record).allows_new_trial():
            sentences.append("The budget is spent, so no new trial starts.")
    if run.record.is_finishing:
        sentences.append("The search is finishing, so this waits for the next `tuner run`.")
    return " ".join(sentences)
