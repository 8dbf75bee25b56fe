"""Put a search's answer into words. They open with what to do, and claim only what the evidence shows."""

import math
from collections.abc import Iterator

from tuner.curves import MODES, Goal, divergence_in_words, find_metric_loss_divergence, held_out_loss, lookup
from tuner.outcome.standings import Standings
from tuner.published import BEST_CHECKPOINT, SOUP
from tuner.record.events import Averaged, Scored
from tuner.record.folder import CHECKPOINTS, TRIAL_FILES
from tuner.record.trial import Trial
from tuner.result import Confirmation, Score
from tuner.search import length
from tuner.search.budget import Ledger
from tuner.search.pilots import Pilots
from tuner.search.ranking import breaches, breaches_in, by_value, checkpoint_for, nearest, unfinished_leaders
from tuner.search.walk import Walk
from tuner.space import dotted
from tuner.space.spec import Spec

_HANDFUL = 5  # errors
_MOST_DESCRIBED = 3  # trials that were left out. The others are only listed
_DECODED = ("wer", "cer", "bleu", "chrf")


def conclusion(standings: Standings, scored: Scored | None, soup: Averaged | None) -> str:
    spec, record, winner = standings.spec, standings.record, standings.winner
    if record.is_void:
        return _why_void(spec, record.trials)
    over_a_limit = sorted(trial.number for trial in standings.confirmer.over_a_limit)
    out = [f"Trial {number} is out: its mean over fresh seeds breaks a constraint." for number in over_a_limit]
    broken = sorted(trial.number for trial in standings.dropped)
    if winner is None:
        opening = "No trial met the constraints." if out else _without_winner(spec, record.trials)
        return " ".join([opening, *out, *_of_unfinished_leaders(standings)])
    sentences = [
        *_opening(standings, winner),
        *_of_the_winner(standings, winner),
        *out,
        *[f"Trial {number} diverged or failed on a fresh seed." for number in broken],
        *_against_baseline(standings, winner),
        *[f"In that trial, {words}" for words in [describe_metric_loss_divergence(winner)] if words],
        *_of_the_pilots(standings, winner),
        *_of_confirmation(standings),
    ]
    if scored:
        sentences += [*_of_the_dev_set(spec, scored), *_of_the_scores(spec, scored)]
    if scored and soup:
        sentences += _of_the_soup(soup, scored.scores.best)
    return " ".join([*sentences, *_of_unfinished_leaders(standings), *_of_other_offers(standings, winner)])


def _why_void(spec: Spec, trials: list[Trial]) -> str:
    trial = next(trial for trial in trials if trial.voids_the_search)
    if trial.cause == "setup":
        return f"There is no result, as {trial.reason}. Then run the same command."
    if trial.cause == "same curve":
        where = "the command passes them on, and that the program reads them" if spec.command else "it reads its config"
        return (
            f"There is no result, as the searched values do not reach the training, or change nothing in it. "
            f"Trial {trial.number} {trial.reason}. Check that {where}: {', '.join(spec.space)}. "
            "Then run the same command, with --accept-changes if the tie was chance."
        )
    has_whole_runs = any(trial.is_finished for trial in trials)
    return (
        f"There is no result, as max_epochs ({spec.max_epochs}) is too low. Trial {trial.number} was {trial.reason}. "
        f"Set max_epochs to the number of times that a whole training reports {spec.metric}, or shorten the training. "
        f"Then {'search again with another --out' if has_whole_runs else 'run the same command again'}."
    )


def _without_winner(spec: Spec, trials: list[Trial]) -> str:
    is_over = trials and all(trial.has_ended for trial in trials)
    if trial := nearest(spec, trials):
        opening = "No trial met the constraints" if is_over else "No trial has met the constraints yet"
        return f"{opening}. The nearest is trial {trial.number}: its {breaches(spec, trial)}."
    return "No trial gave a result." if is_over else "No trial has ended with a result yet."


def _what_to_do(standings: Standings, winner: Trial) -> str:
    baseline, confirmation = standings.record.baseline, standings.confirmation
    if standings.record.unended:
        return "Change nothing yet, as the search has not ended."
    if winner is baseline:
        return "Keep your config."
    if confirmation is None or standings.confirmer.is_seed_ignored:
        return f"Confirm trial {winner.number} before you {'change your config' if baseline else 'rely on it'}."
    if confirmation.winner is None:
        return f"Do not rely on trial {winner.number}: no config came through confirmation."
    if baseline is None:
        return f"Use trial {winner.number}'s config."
    if confirmation.verdict == "better":
        return f"Change to trial {winner.number}'s config."
    has_broken_down = baseline in standings.confirmer.broken or (baseline.is_bad and baseline.blamed)
    if has_broken_down or (baseline.is_finished and baseline not in standings.able):
        return f"Change to trial {winner.number}'s config, as yours did not hold up."
    if confirmation.gain is None:
        return f"Compare trial {winner.number}'s config with yours before you change: yours has no whole run."
    return f"Trial {winner.number}'s config is probably better, but more seeds are needed to be sure."


def _of_the_winner(standings: Standings, winner: Trial) -> Iterator[str]:
    spec = standings.spec
    name = "The baseline" if winner.is_baseline else f"Trial {winner.number}"
    standing = "stays" if winner.is_baseline and standings.confirmation else "is best"
    yield f"{name} {standing}, with {spec.metric} {winner.value:.4g} at epoch {winner.best_epoch}."
    if spec.task and (loops := int(winner.best_report.get("repetition_loops", 0))):
        yield f"It falls into a loop on {loops:,} dev example{'s' * (loops > 1)}."
    if winner.state == "pruned":
        within = " within the constraints" if spec.constraints else ""
        yield f"It was pruned, and wins only because no trial finished{within}."
    if winner.is_past:
        yield f"That is your past run {winner.source}, which was not trained again."
    yield from _of_the_length(standings, winner)
    saved = checkpoint_for(spec, standings.record, winner)
    if saved is None and winner.checkpoints:
        yield "Its checkpoint is no longer stored: train its config again for the model."
    if saved and saved != (winner, winner.best_epoch):
        origin = f"its epoch {saved.epoch}" if saved.run is winner else f"its run on seed {saved.run.seed}"
        breach = breaches_in(spec, saved.report)
        yield (
            f"That epoch has no checkpoint, so {BEST_CHECKPOINT}/ holds {origin}, with {spec.metric} {saved.value:.4g}"
            f"{f'; there its {breach}' if breach else ''}."
        )


def _opening(standings: Standings, winner: Trial) -> Iterator[str]:
    """Say what to do. A run that is too short comes first, as no rate makes up for that."""
    spec, what_to_do = standings.spec, _what_to_do(standings, winner)
    if standings.record.unended or not length.is_too_short(spec, winner):
        yield what_to_do
        return
    key = length.length_key(spec, winner)
    now = dotted.get(spec.trial_config(winner.params), key or "", spec.max_epochs)
    change = f"raise {key} from {now:g} to about {now * length.LONGER:g}" if key else "make more passes"
    has_hardly_learnt = length.has_hardly_learnt(spec, winner)
    yield f"Train longer: {change}."
    yield "The model has hardly learnt yet." if has_hardly_learnt else "The run was still improving at its end."
    yield f"At this length, {what_to_do[0].lower()}{what_to_do[1:]}"


def _of_the_length(standings: Standings, winner: Trial) -> Iterator[str]:
    spec, record = standings.spec, standings.record
    key = length.length_key(spec, winner) or "number of passes"
    short = next((trial for trial in [winner, *standings.able] if trial.share < 1 and trial.is_finished), None)
    if short and key in short.params:
        was = dotted.get(spec.trial_config({}), key)
        change = f"{key} {short.params[key]:g} in place of {was:g}, with the whole schedule laid over that"
        if short is winner:
            yield f"Your run is too long, as it was at its best in its first half. This one has {change}."
            return
        cost = record.share_of(short)
        yield f"Trial {short.number} reached {short.value:.4g} for {cost:.0%} of the updates: it has {change}."
    if winner.share == 1 and winner.updates and (peak := length.peak_of(spec, winner)):
        best = winner.reports[(winner.best_epochs[-1] or 1) - 1][spec.metric]  # which may be a probe's
        yield (
            f"The run is too long: {spec.metric} was at its best, {best:.4g}, after {peak * winner.updates:,.0f} of "
            f"{winner.updates:,.0f} updates. Try a lower {key}."
        )


def _of_the_pilots(standings: Standings, winner: Trial) -> Iterator[str]:
    spec, record = standings.spec, standings.record
    pilots = Pilots(spec, record)
    if pilots.bowl is None or pilots.rate is None or record.unended:
        return
    pick = f"Pilots on {record.share_of(record.pilots[0]):.0%} of the data point to {pilots.key} {pilots.rate:g}"
    if pilots.bowl.best > 2 * pilots.rate:
        pick += f" (their own best is {pilots.bowl.best:g}, but such short runs want too high a rate)"
    near = list(filter(Walk(spec, record).is_near_the_pilots_rate, record.trials))
    has_lost = [trial.state == "diverged" or (trial.is_finished and trial.cost > winner.cost) for trial in near]
    if pilots.rate in spec.space[pilots.key].extremes() and pilots.bowl.outward(spec.space[pilots.key]):
        yield f"{pick}, where its range ends. A wider one may hold more."
    elif winner.is_baseline and winner in near:
        yield f"{pick}, which is about what you have."
    else:
        yield f"{pick}, and the whole runs overrule them." if near and all(has_lost) else f"{pick}."


def _against_baseline(standings: Standings, winner: Trial) -> Iterator[str]:
    baseline = standings.record.baseline
    if baseline is None:
        yield "There is no baseline to compare with: `config` does not set every searched key."
    elif not baseline.is_finished or baseline.value is None:
        ending = "was stopped" if baseline.state == "pruned" else baseline.state
        yield f"The baseline {ending if baseline.has_ended else 'has not ended'}."
    elif breach := breaches(standings.spec, baseline):
        yield f"The baseline reached {baseline.value:.4g}, but its {breach}."
    elif (gain := baseline.cost - winner.cost) > 0:
        share = f" ({gain / abs(baseline.value):.1%})" if baseline.value else ""
        kind = "a" if standings.confirmation and standings.confirmation.verdict == "better" else "an unconfirmed"
        yield f"The baseline reached {baseline.value:.4g}: {kind} gain of {gain:.4g}{share} in the search."
    elif baseline is not winner:  # confirmation or the held-out loss preferred the winner
        yield f"The baseline reached {baseline.value:.4g} {'in the search' if gain else 'too: no gain'}."
    if baseline in standings.confirmer.broken:
        yield "It diverged or failed on a fresh seed."


def _of_confirmation(standings: Standings) -> Iterator[str]:
    spec, record, confirmation = standings.spec, standings.record, standings.confirmation
    price = standings.trainings_to_find_out()
    left = (spec.search.most_trainings or 0) - Ledger(spec, record).trainings_spent().total
    too_little = f"takes at least {price} more training{'s' * (price > 1)}, and search.trainings leaves {left:.3g}."
    if confirmation is None:
        why = f". Confirming {too_little}" if price else _why_unconfirmed(standings)
        yield f"This rests on one run of each config{why}"
    elif standings.confirmer.is_seed_ignored:
        seed_key = record.rounds[-1].seed_key if record.rounds else spec.seed_key
        yield (
            "Every seed gave the same value but for rounding, so the seed did nothing, and trial "
            f"{confirmation.challenger} may only have been lucky. Seed the training from the config's "
            f"`{seed_key}`, or set confirm.seed_key to the key that it uses. "
            "If nothing in it is random, one run of each config is exact, and needs no `confirm`."
        )
    elif standings.are_as_good_as_equal:
        yield f"Trial {confirmation.challenger} and the baseline are as good as equal: seeds differ by more."
    elif not confirmation.runs:
        yield _verdict_from_one_run(confirmation)
    else:
        yield _verdict(spec, confirmation, standings.confirmer.seeds_of(confirmation.challenger))
        yield from [f"Finding out {too_little}"] if price and confirmation.verdict != "better" else []
    for run in [run for run in record.confirmations if run.voids_the_search][:1]:
        advice = "To confirm, search again with a higher max_epochs and another --out."
        why = f"{run.reason}." if run.cause == "setup" else f"{run.label} was {run.reason}. {advice}"
        yield f"Confirmation stopped, as {why}"


def _why_unconfirmed(standings: Standings) -> str:
    runs = standings.record.confirmations
    if standings.spec.confirm is None or any(run.voids_the_search for run in runs):
        return "."
    if not any(trial.is_finished and not trial.is_baseline for trial in standings.able):
        return "." if standings.record.pilots else "; no other trial finished."
    if standings.record.unended or standings.confirmer.due():
        return "; confirmation has not ended."
    if any(run.stopped_by for run in runs):
        return "; a confirmation run was stopped, which took its config out."
    return (
        "; its runs on fresh seeds were lost."
        if runs
        else "; no trial beat the baseline, so there was nothing to confirm."
    )


def _verdict_from_one_run(found: Confirmation) -> str:
    low, high = found.interval or (math.nan, math.nan)
    interval = f"{found.confidence:.0%} interval {low:.3g} to {high:.3g}"
    if found.verdict == "better":
        return f"The gain is well beyond what seeds differ by ({interval}), so it needs no whole runs on fresh seeds."
    backing = ", but its held-out loss or its pilots speak for it too" if found.winner == found.challenger else ""
    return f"Trial {found.challenger} is ahead by less than seeds may differ by ({interval}){backing}."


def _verdict(spec: Spec, found: Confirmation, count: int) -> str:
    seeds = f"On {count} fresh seed{'s' * (count > 1)}"
    if found.challenger is None:
        kept = "" if found.winner is None else ", so the baseline is kept"
        or_broke = ", or broke a constraint on average" if spec.constraints else ""
        return f"{seeds}, every searched config that was tried diverged or failed at least once{or_broke}{kept}."
    if found.gain is None or found.interval is None:
        return f"{seeds}, trial {found.challenger} has the best mean, but no valid baseline runs to compare with."
    low, high = found.interval
    figures = f"mean gain {found.gain:.3g}, {found.confidence:.0%} interval {low:.3g} to {high:.3g}"
    if found.verdict == "better":
        return f"{seeds}, trial {found.challenger} is better than the baseline ({figures})."
    if found.verdict == "worse":
        return (
            f"{seeds}, even the best config, trial {found.challenger}, is worse ({figures}), so the baseline is kept."
        )
    leads = found.winner == found.challenger and found.gain > 0
    standing = "leads, but luck is not ruled out" if leads else "is not distinguishable from the baseline"
    unclear = f"{seeds}, trial {found.challenger} {standing} ({figures})."
    if found.gain <= 0:
        return unclear
    if found.seeds_needed is None:
        return unclear
    return f"{unclear} If that gain is real, it would take {found.seeds_needed} seeds or more to tell."


def _of_the_dev_set(spec: Spec, scored: Scored) -> Iterator[str]:
    noise = scored.dev_noise
    if noise is None:
        return
    low, high = noise.interval
    meaning = ", so another dev set might reverse it" if low <= 0 <= high else ""
    yield f"With other draws of the {noise.examples:,} dev examples, the gain is {low:.3g} to {high:.3g}{meaning}."
    errors = round(noise.gain / 100 * (scored.dev_words or 0))  # an error rate is in percent
    if scored.dev_words and 0 < errors <= _HANDFUL:
        unit = "words" if spec.metric == "wer" else "characters"
        yield f"The gap is only {errors} of {scored.dev_words:,} {unit}."


def _of_the_scores(spec: Spec, scored: Scored) -> Iterator[str]:
    cost = spec.goal.cost
    untuned = scored.scores.untuned
    best = scored.scores.best
    if untuned and untuned.dev is not None and best.dev is not None and cost(best.dev) >= cost(untuned.dev):
        yield f"It is no better than the untuned model, which has {untuned.dev:.4g}: this fine-tuning does not help."
    baseline = scored.scores.baseline if scored.baseline_checkpoint != scored.best_checkpoint else None
    others = {"the baseline": baseline, "the untuned model": untuned}
    figures = [f"{score.test:.4g} for {name}" for name, score in others.items() if score and score.test is not None]
    against = f", against {' and '.join(figures)}" if figures else ""
    if best.test is not None:
        yield f"On the test set, which had no say in that, it has {best.test:.4g}{against}."
    yield from _with_no_loop_guard(best)


def _of_the_soup(soup: Averaged, best: Score) -> Iterator[str]:
    if soup.score is None:
        why = "no other run's weights helped on the dev set" if soup.tried else "no other run's weights are stored"
        yield f"Ship {BEST_CHECKPOINT}/. There is no soup, as {why}."
        return
    dev, test = soup.score.dev, soup.score.test
    yield f"Ship {SOUP}/."
    yield (
        f"The soup averages {len(soup.ingredients)} runs, and has {dev:.4g} on the dev set against {best.dev:.4g}. "
        "It was chosen there, so that gain flatters it."
    )
    if test is not None and best.test is not None:
        yield f"On the test set, which had no say in that, it has {test:.4g} against {best.test:.4g}."
    yield from _with_no_loop_guard(soup.score)


def _with_no_loop_guard(score: Score) -> Iterator[str]:
    if not score.depends_on_the_guard:
        return
    values = {"dev": score.dev_unguarded, "test": score.test_unguarded}
    figures = [f"{value:.4g} on the {split} set" for split, value in values.items() if value is not None]
    yield f"As the saved model decodes, with no loop guard, it has {' and '.join(figures)}."


def _of_unfinished_leaders(standings: Standings) -> Iterator[str]:
    """Name the trials that were stopped or broke down with a better value than the winner's."""
    spec, record, winner = standings.spec, standings.record, standings.winner
    leaders = unfinished_leaders(spec, record.trials)
    leaders = [
        trial for trial in leaders if (trial.cost < winner.cost if winner else checkpoint_for(spec, record, trial))
    ]
    for trial in leaders[:_MOST_DESCRIBED]:
        ending = trial.reason if trial.stopped_by else f"{trial.state} ({trial.reason:.100})"
        yield _passed_over(standings, trial, f"is left out, as it {'was ' * (trial.state == 'pruned')}{ending}")
    if others := leaders[_MOST_DESCRIBED:]:
        yield f"So it is with {_numbers(others)}."


def _of_other_offers(standings: Standings, winner: Trial) -> Iterator[str]:
    """Name the finished trials that a user may want beside the winner, and say where their models are."""
    spec, record, confirmation = standings.spec, standings.record, standings.confirmation
    store = "search.storage" if spec.search.storage else f"{CHECKPOINTS}/"
    ahead = [trial for trial in by_value(record.trials) if trial.is_finished and trial.cost < winner.cost]
    if breaking := next((trial for trial in ahead if breaches(spec, trial)), None):
        yield _passed_over(standings, breaking, f"its {breaches(spec, breaking)}")
    if confirmation:
        if leader := standings.unconfirmed_leader():
            yield _passed_over(standings, leader, "has not been confirmed")
        beaten = {run.trial for run in confirmation.runs} & {confirmation.challenger, *(t.number for t in ahead)}
        beaten -= {winner.number}
        if kept := [trial for trial in record.trials if trial.number in beaten and checkpoint_for(spec, record, trial)]:
            have = "has its checkpoint" if len(kept) == 1 else "have their checkpoints"
            yield f"{_numbers(kept).capitalize()} still {have} in {store}."
    if offered := [trial for trial in standings.front if trial is not winner]:
        yield f"The front also has {_numbers(offered)}."
        if any(checkpoint_for(spec, record, trial) for trial in offered):
            yield f"Each has its checkpoint in {store}, under its number."


def _passed_over(standings: Standings, trial: Trial, why: str) -> str:
    spec = standings.spec
    words = f"Trial {trial.number} reached {spec.metric} {trial.value:.4g} at epoch {trial.best_epoch}, but {why}."
    saved = checkpoint_for(spec, standings.record, trial)
    if saved is None:
        return f"{words} Its files are in {TRIAL_FILES}/{trial.name}." if spec.command else words
    which = "" if saved == (trial, trial.best_epoch) else f", with {spec.metric} {saved.value:.4g},"
    place = f"{saved.name} in search.storage" if spec.search.storage else f"{CHECKPOINTS}/{saved.name}"
    return f"{words} Its checkpoint{which} is {place}."


def _numbers(trials: list[Trial]) -> str:
    *first, last = sorted(trial.number for trial in trials)
    return f"trials {', '.join(map(str, first))} and {last}" if first else f"trial {last}"


def describe_metric_loss_divergence(trial: Trial) -> str | None:
    """Describe a WER or BLEU that got worse while the loss fell, or return None."""
    if trial.epochs < 3:
        return None
    name = next((name for name in _DECODED if lookup(trial.reports[-1], name) is not None), None)
    if name is None:
        return None
    reported = [lookup(report, name) for report in trial.reports]
    values = [math.nan if value is None else value for value in reported]
    losses = [held_out_loss(report) for report in trial.reports]
    ends = find_metric_loss_divergence(Goal(name, MODES[name]), values, losses)
    if ends is None:
        return None
    best, last = ends
    return divergence_in_words(name.upper(), values[best], values[last])
