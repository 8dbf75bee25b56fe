"""Put a search's answer into words. They open with what to do, and claim only what the evidence shows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from tuner.curves import MODES, Goal, divergence_in_words, find_metric_loss_divergence, held_out_loss, lookup
from tuner.outcome.certainty import certainty
from tuner.outcome.change import headline
from tuner.outcome.standings import Standings
from tuner.published import BEST_CHECKPOINT, SOUP
from tuner.record.events import Averaged, Scored
from tuner.record.folder import CHECKPOINTS, TRIAL_FILES
from tuner.record.trial import Trial
from tuner.result import Score
from tuner.search import length
from tuner.search.pilots import Pilots
from tuner.search.ranking import breaches, breaches_in, by_value, checkpoint_for, nearest, unfinished_leaders
from tuner.search.walk import Walk
from tuner.space import dotted
from tuner.space.spec import Spec

_HANDFUL = 5  # errors
_MOST_DESCRIBED = 3  # trials that were left out. The others are only listed
_DECODED = ("wer", "cer", "bleu", "chrf")


@dataclass(frozen=True)
class Conclusion:
    """The answer in words.

    Attributes:
        headline: What to change, and what that gains.
        certainty: How sure that is, or why there is no result.
        cautions: What a user who acts on the headline must know besides.
        details: The rest, which may go unread.
    """

    headline: str
    certainty: str = ""
    cautions: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.headline, self.certainty, *self.cautions, *self.details]))


def conclude(standings: Standings, scored: Scored | None, soup: Averaged | None) -> Conclusion:
    spec, record, winner = standings.spec, standings.record, standings.winner
    if record.is_void:
        return _without_result(_why_void(spec, record.trials))
    over_a_limit = sorted(trial.number for trial in standings.confirmer.over_a_limit)
    out = [f"Trial {number} is out: its mean over fresh seeds breaks a constraint." for number in over_a_limit]
    if winner is None:
        why = "No trial met the constraints." if out else _without_winner(spec, record.trials)
        return _without_result(" ".join([why, *out]), list(_of_unfinished_leaders(standings)))

    cautions = [*_of_the_winner(standings, winner), *_of_the_length(standings, winner), *_of_a_stop(standings)]
    details = [_which_run(standings, winner), *out]
    for number in sorted(trial.number for trial in standings.dropped):
        details.append(f"Trial {number} diverged or failed on a fresh seed.")
    details += _of_the_pilots(standings, winner)
    if scored:
        cautions += _against_the_scores(spec, scored)
        details += _of_the_scores(scored)
    if scored and soup:
        if soup.score:
            cautions.append(f"Ship {SOUP}/.")
        details += _of_the_soup(soup, scored.scores.best)
    details += [*_of_unfinished_leaders(standings), *_of_other_offers(standings, winner)]
    return Conclusion(headline(standings, winner), certainty(standings, winner), cautions, details)


def _without_result(text: str, details: list[str] | None = None) -> Conclusion:
    first_sentence, full_stop, rest = text.partition(". ")
    return Conclusion(first_sentence + full_stop.strip(), rest, details=details or [])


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


def _which_run(standings: Standings, winner: Trial) -> str:
    name = "Your own config" if winner.is_baseline else f"Trial {winner.number}"
    when = f"{standings.record.epoch_name} {winner.best_epoch}"
    words = f"{name} has {standings.spec.metric} {winner.value:.4g} at {when}"
    if winner.is_past:
        return f"{words}. That is your past run {winner.source}, which was not trained again."
    return f"{words}."


def _of_the_winner(standings: Standings, winner: Trial) -> Iterator[str]:
    spec, epoch = standings.spec, standings.record.epoch_name
    if winner.state == "pruned":
        within = " within the constraints" if spec.constraints else ""
        yield f"Trial {winner.number} was pruned, and wins only because no trial finished{within}."
    if spec.task and (loops := int(winner.best_report.get("repetition_loops", 0))):
        yield f"The model falls into a loop on {loops:,} dev example{'s' * (loops > 1)}."
    if divergence := describe_metric_loss_divergence(winner):
        yield f"In that run, {divergence}"
    saved = checkpoint_for(spec, standings.record, winner)
    if saved is None and winner.checkpoints:
        yield "Its checkpoint is no longer stored: train its config again for the model."
    if saved and saved != (winner, winner.best_epoch):
        origin = f"its {epoch} {saved.epoch}" if saved.run is winner else f"its run on seed {saved.run.seed}"
        score = f"{spec.metric} {saved.value:.4g}"
        if breach := breaches_in(spec, saved.report):
            score += f"; there its {breach}"
        yield f"Its best {epoch} has no checkpoint, so {BEST_CHECKPOINT}/ holds {origin}, with {score}."


def _of_the_length(standings: Standings, winner: Trial) -> Iterator[str]:
    spec, record = standings.spec, standings.record
    if not record.unended and length.is_too_short(spec, winner):
        has_hardly_learnt = length.has_hardly_learnt(spec, winner)
        yield "The model has hardly learnt yet." if has_hardly_learnt else "The run was still improving at its end."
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
    elif near and all(has_lost):
        yield f"{pick}, and the whole runs overrule them."
    else:
        yield f"{pick}."


def _of_a_stop(standings: Standings) -> Iterator[str]:
    run = next((run for run in standings.record.confirmations if run.voids_the_search), None)
    if run and run.cause == "setup":
        yield f"Confirmation stopped, as {run.reason}."
    elif run:
        advice = "To confirm, search again with a higher max_epochs and another --out."
        yield f"Confirmation stopped, as {run.label} was {run.reason}. {advice}"


def _against_the_scores(spec: Spec, scored: Scored) -> Iterator[str]:
    """Yield what the final scores have against the headline."""
    untuned, best, noise = scored.scores.untuned, scored.scores.best, scored.dev_noise
    cost = spec.goal.cost
    if untuned and untuned.dev is not None and best.dev is not None and cost(best.dev) >= cost(untuned.dev):
        yield f"It is no better than the untuned model, which has {untuned.dev:.4g}: this fine-tuning does not help."
    if noise is None:
        return
    low, high = noise.interval
    if low <= 0 <= high:
        yield f"The {noise.examples:,} dev examples are few for this gain, so another dev set might reverse it."
    errors = round(noise.gain / 100 * (scored.dev_words or 0))  # an error rate is in percent
    if scored.dev_words and 0 < errors <= _HANDFUL:
        unit = "words" if spec.metric == "wer" else "characters"
        yield f"The gap is only {errors} of {scored.dev_words:,} {unit}."


def _of_the_scores(scored: Scored) -> Iterator[str]:
    if noise := scored.dev_noise:
        low, high = noise.interval
        yield f"With other draws of the {noise.examples:,} dev examples, the gain is {low:.3g} to {high:.3g}."
    best = scored.scores.best
    baseline = scored.scores.baseline if scored.baseline_checkpoint != scored.best_checkpoint else None
    others = {"the baseline": baseline, "the untuned model": scored.scores.untuned}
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
    if winner:
        leaders = [trial for trial in leaders if trial.cost < winner.cost]
    else:
        leaders = [trial for trial in leaders if checkpoint_for(spec, record, trial)]
    for trial in leaders[:_MOST_DESCRIBED]:
        ending = trial.reason if trial.stopped_by else f"{trial.state} ({trial.reason:.100})"
        if trial.state == "pruned":
            ending = f"was {ending}"
        yield _passed_over(standings, trial, f"is left out, as it {ending}")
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
        retrained = {run.trial for run in confirmation.runs}
        contenders = {confirmation.challenger, *(trial.number for trial in ahead)}
        beaten = (retrained & contenders) - {winner.number}
        kept = [trial for trial in record.trials if trial.number in beaten and checkpoint_for(spec, record, trial)]
        if kept:
            have = "has its checkpoint" if len(kept) == 1 else "have their checkpoints"
            yield f"{_numbers(kept).capitalize()} still {have} in {store}."
    if offered := [trial for trial in standings.front if trial is not winner]:
        yield f"The front also has {_numbers(offered)}."
        if any(checkpoint_for(spec, record, trial) for trial in offered):
            yield f"Each has its checkpoint in {store}, under its number."


def _passed_over(standings: Standings, trial: Trial, why: str) -> str:
    spec = standings.spec
    when = f"{standings.record.epoch_name} {trial.best_epoch}"
    words = f"Trial {trial.number} reached {spec.metric} {trial.value:.4g} at {when}, but {why}."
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
