"""Say how sure the answer is, and what it would cost to be surer."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tuner.outcome.standings import Standings
from tuner.record.trial import Trial
from tuner.result import Confirmation
from tuner.search.budget import Ledger
from tuner.search.confirmation import Confirmer
from tuner.search.ranking import breaches
from tuner.space.spec import ConfirmSettings, Spec

_MOST_SEEDS = 10  # of each config. A gain that takes more is not worth its proof
_SPARE_TRAININGS = 4  # after the first test, for a gain that is not plain


class FindingOut(NamedTuple):
    """The one price of a surer answer. It is also the most that the run with these `settings` spends."""

    trainings: int
    settings: dict[str, object]


def finding_out(standings: Standings) -> FindingOut | None:
    """Return the run on fresh seeds that would settle an open answer, if there is one that is worth its price."""
    spec, record = standings.spec, standings.record
    ledger = Ledger(spec, record)
    is_under_way = record.unended or (ledger.has_trials_to_start() and not record.finished_early)
    if is_under_way or standings.winner is None:
        return None

    found = standings.confirmation
    is_untested = found is None or standings.unconfirmed_leader() is not None
    seeds = 0
    if found and not is_untested:
        seeds = _seeds_to_tell(found)
        if not 0 < seeds <= _MOST_SEEDS:
            return None

    settings: dict[str, object] = {} if spec.confirm else {"confirm": True}
    confirm = spec.confirm or ConfirmSettings()
    allowed = _with_no_budget(standings, confirm).settings
    if allowed and seeds > allowed.max_seeds:
        settings = {"confirm.max_seeds": seeds}
        confirm = confirm.model_copy(update={"max_seeds": seeds})
    due = len(_with_no_budget(standings, confirm).due())
    if not due:
        return None

    trainings = max(due, _trainings_for(standings, seeds)) if seeds else due + _SPARE_TRAININGS
    total = ledger.trainings_spent().total + trainings
    budget = math.ceil(round(total * 100, 2)) / 100  # rounded up to a hundredth
    settings["search.trainings"] = int(budget) if budget.is_integer() else budget
    if spec.search.trials != len(record.trials):  # so that it starts no new trial
        settings["search.trials"] = len(record.trials)
    return FindingOut(trainings, settings)


def _with_no_budget(standings: Standings, confirm: ConfirmSettings) -> Confirmer:
    """Return the confirmation that a budget with no limit would make."""
    search = standings.spec.search.model_copy(update={"trainings": None})
    return Confirmer(standings.spec.model_copy(update={"confirm": confirm, "search": search}), standings.record)


def _seeds_to_tell(found: Confirmation) -> int:
    """Return the seeds that show a real gain about four times in five. Half as many give it an even chance."""
    is_promising = found.verdict == "unclear" and (found.gain or 0) > 0
    return 2 * (found.seeds_needed or 0) if is_promising else 0


def _trainings_for(standings: Standings, seeds: int) -> int:
    """Count the runs that bring the challenger and the baseline to this many seeds each."""
    found, baseline = standings.confirmation, standings.record.baseline
    numbers = (found.challenger if found else None, baseline.number if baseline else None)
    return sum(max(0, seeds - standings.confirmer.seeds_of(number)) for number in numbers)


def certainty(standings: Standings, winner: Trial) -> str:
    return " ".join([*_of_the_baseline(standings), _evidence(standings, winner), *_price(standings)])


def _of_the_baseline(standings: Standings) -> Iterator[str]:
    baseline = standings.record.baseline
    if baseline is None:
        yield "There is no baseline to compare with: `config` does not set every searched key."
    elif not baseline.has_ended:
        yield "The run of your own config has not ended."
    elif not baseline.is_finished or baseline.value is None:
        ending = "was stopped" if baseline.state == "pruned" else baseline.state
        yield f"The run of your own config {ending}, so there is no whole run to compare with."
    elif breach := breaches(standings.spec, baseline):
        yield f"Your own config breaks a constraint: its {breach}."
    if baseline in standings.confirmer.broken:
        yield "Your own config diverged or failed on a fresh seed."


def _evidence(standings: Standings, winner: Trial) -> str:
    spec, record, found = standings.spec, standings.record, standings.confirmation
    if found is None:
        return f"This rests on one run of each config{_why_unconfirmed(standings)}."
    if standings.confirmer.is_seed_ignored:
        seed_key = record.rounds[-1].seed_key if record.rounds else spec.seed_key
        return (
            "Every seed gave the same value but for rounding, so the seed did nothing, and trial "
            f"{found.challenger} may only have been lucky. Seed the training from the config's "
            f"`{seed_key}`, or set confirm.seed_key to the key that it uses. "
            "If nothing in it is random, one run of each config is exact, and needs no `confirm`."
        )
    if standings.are_as_good_as_equal:
        return f"The best other config, trial {found.challenger}, is as good as equal to yours: seeds differ by more."
    subject = "it" if found.challenger == winner.number else f"the best other config, trial {found.challenger},"
    if found.runs:
        return _from_fresh_seeds(spec, found, standings.confirmer.seeds_of(found.challenger), subject)
    return _from_one_run(found, subject)


def _why_unconfirmed(standings: Standings) -> str:
    runs = standings.record.confirmations
    if standings.spec.confirm is None or any(run.voids_the_search for run in runs):
        return ""
    if not any(trial.is_finished and not trial.is_baseline for trial in standings.able):
        return "" if standings.record.pilots else "; no other trial finished"
    if standings.record.unended:
        return "; confirmation has not ended"
    if standings.confirmer.due():
        return "; confirmation has not ended" if runs else ""
    if any(run.stopped_by for run in runs):
        return "; confirmation was stopped"
    if runs:
        return "; its runs on fresh seeds were lost"
    return "; no trial beat yours, so there was nothing to confirm"


def _interval(found: Confirmation) -> str:
    low, high = found.interval or (math.nan, math.nan)
    return f"{found.confidence:.0%} interval {low:.3g} to {high:.3g}"


def _from_one_run(found: Confirmation, subject: str) -> str:
    if found.verdict == "better":
        return f"The gain is well beyond what seeds differ by ({_interval(found)})."
    words = f"{subject.capitalize()} is ahead by less than seeds may differ by ({_interval(found)})"
    if found.winner == found.challenger:
        return f"{words}, but its held-out loss or its pilots speak for it too."
    return f"{words}."


def _from_fresh_seeds(spec: Spec, found: Confirmation, count: int, subject: str) -> str:
    seeds = f"On {count} fresh seed{'s' * (count > 1)}"
    if found.challenger is None:
        or_broke = ", or broke a constraint on average" if spec.constraints else ""
        return f"{seeds}, every searched config that was tried diverged or failed at least once{or_broke}."
    if found.gain is None or found.interval is None:
        return f"{seeds}, {subject} has the best mean of the configs that held up."
    if found.verdict != "unclear":
        standing = f"is {found.verdict} than yours"
    elif found.winner == found.challenger and found.gain > 0:
        standing = "leads, but luck is not ruled out"
    else:
        standing = "cannot be told from yours"
    return f"{seeds}, {subject} {standing} (mean gain {found.gain:.3g}, {_interval(found)})."


def _price(standings: Standings) -> Iterator[str]:
    found = standings.confirmation
    if offer := finding_out(standings):
        yield f"Finding out takes up to {offer.trainings} more training{'s' * (offer.trainings > 1)}."
    elif found and _seeds_to_tell(found) > _MOST_SEEDS and not standings.are_as_good_as_equal:
        trainings = _trainings_for(standings, _seeds_to_tell(found))
        yield f"Finding out would take {trainings:,} more trainings, which is hardly worth it."
