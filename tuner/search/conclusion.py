"""The conclusion is a search's answer in words. It opens with what to do, and claims only what the evidence shows."""

import math
from collections.abc import Iterator

from tuner.curves import MODES, Goal, divergence_in_words, find_metric_loss_divergence, held_out_loss, lookup
from tuner.published import BEST_CHECKPOINT, SOUP
from tuner.record.events import Averaged, Scored
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Confirmation, Score
from tuner.search import constraints, left_out
from tuner.search.budget import trainings_spent, trainings_to_find_out
from tuner.search.confirmation import rounds
from tuner.search.forecast.curve import configured_lengths
from tuner.search.ranking import checkpoint_for
from tuner.space.spec import Spec

_HANDFUL = 5  # errors
_DECODED = ("wer", "cer", "bleu", "chrf")


def conclusion(
    spec: Spec,
    record: Record,
    winner: Trial | None,
    evidence: rounds.Evidence | None,
    front: list[Trial],
    scored: Scored | None,
    soup: Averaged | None,
) -> str:
    if refused := next((trial for trial in record.trials if trial.cause == "setup"), None):
        return f"There is no result, as {refused.reason}. Then run the same command."
    if cut_short := next((trial for trial in record.trials if trial.cause == "cut short"), None):
        return _after_cut_short(spec, record, cut_short)
    if alike := next((trial for trial in record.trials if trial.cause == "same curve"), None):
        return _after_same_curves(spec, alike)
    confirmation = evidence.confirmation if evidence else None
    out = sorted(rounds.ruled_out(spec, record))
    broke = [f"Trial {number} is out: its mean over fresh seeds breaks a constraint." for number in out]
    if winner is None or winner.value is None:
        opening = "No trial met the constraints." if broke else _without_winner(spec, record)
        return " ".join([opening, *broke, *left_out.describe(spec, record, None, [], None)])
    sentences = [_what_to_do(spec, record, winner, evidence)]
    sentences += _of_the_winner(spec, winner, confirmation)
    sentences += _of_the_length(spec, winner)
    sentences += _of_the_checkpoint(spec, record, winner)
    sentences += broke
    sentences += _against_baseline(spec, winner, record.baseline, confirmation)
    if words := describe_metric_loss_divergence(winner):
        sentences.append(f"In that trial, {words}")
    sentences += _of_confirmation(spec, record, evidence)
    if run := next((run for run in record.confirmations if run.cause == "cut short"), None):
        sentences.append(
            f"Confirmation stopped, as {run.label} was {run.reason}. "
            "To confirm, search again with a higher max_epochs and another --out."
        )
    if run := next((run for run in record.confirmations if run.cause == "setup"), None):
        sentences.append(f"Confirmation stopped, as {run.reason}.")
    if scored:
        sentences += _of_the_dev_set(spec, scored)
        sentences += _of_the_scores(spec, scored)
        sentences += _with_no_loop_guard(scored.scores.best)
    if scored and soup:
        sentences += _of_the_soup(soup, scored.scores.best)
    sentences += left_out.describe(spec, record, winner, front, confirmation)
    return " ".join(sentences)


def _after_cut_short(spec: Spec, record: Record, trial: Trial) -> str:
    has_whole_runs = any(trial.is_finished for trial in record.trials)
    then = "search again with another --out" if has_whole_runs else "run the same command again"
    return (
        f"There is no result, as max_epochs ({spec.max_epochs}) is too low. Trial {trial.number} was {trial.reason}. "
        f"Set max_epochs to the number of times that a whole training reports {spec.metric}, or shorten the training. "
        f"Then {then}."
    )


def _after_same_curves(spec: Spec, trial: Trial) -> str:
    where = "the command passes them on, and that the program reads them" if spec.command else "it reads its config"
    return (
        f"There is no result, as the searched values do not reach the training, or change nothing in it. "
        f"Trial {trial.number} {trial.reason}. Check that {where}: {', '.join(spec.space)}. Then run the same command."
    )


def _what_to_do(spec: Spec, record: Record, winner: Trial, evidence: rounds.Evidence | None) -> str:
    baseline = record.baseline
    if not all(trial.has_ended for trial in record.by_id.values()):
        return "Change nothing yet, as the search has not ended."
    if winner is baseline:
        return "Keep your config."
    if evidence is None or evidence.is_seed_ignored:
        return f"Confirm trial {winner.number} before you {'change your config' if baseline else 'rely on it'}."
    confirmation = evidence.confirmation
    if confirmation.winner is None:
        return f"Do not rely on trial {winner.number}: no config came through confirmation."
    if baseline is None:
        return f"Use trial {winner.number}'s config."
    if confirmation.verdict == "better":
        return f"Change to trial {winner.number}'s config."
    if rounds.has_broken_down(spec, record, baseline):
        return f"Change to trial {winner.number}'s config, as yours did not hold up."
    if confirmation.gain is None:
        return f"Compare trial {winner.number}'s config with yours before you change: yours has no whole run."
    return f"Trial {winner.number}'s config is probably better, but more seeds are needed to be sure."


def _of_the_winner(spec: Spec, winner: Trial, confirmation: Confirmation | None) -> Iterator[str]:
    name = "The baseline" if winner.is_baseline else f"Trial {winner.number}"
    standing = "stays" if winner.is_baseline and confirmation else "is best"
    yield f"{name} {standing}, with {spec.metric} {winner.value:.4g} at epoch {winner.best_epoch}."
    if spec.task and (loops := int(winner.best_report.get("repetition_loops", 0))):
        yield f"It falls into a loop on {loops:,} dev example{'s' * (loops > 1)}."
    if winner.state == "pruned":
        within = " within the constraints" if spec.constraints else ""
        yield f"It was pruned, and wins only because no trial finished{within}."


def _of_the_length(spec: Spec, winner: Trial) -> Iterator[str]:
    """Say so if the run was at its best in its first half."""
    if not (winner.is_finished and winner.best_epochs[-1]):
        return
    best = winner.reports[winner.best_epochs[-1] - 1]  # which may be a probe
    step, total = best.get("step", 0), best.get("total_steps", 0)
    last = winner.reports[-1]
    if 0 < step <= total / 2 < last.get("step", 0) and last[spec.metric] != best[spec.metric]:
        yield (
            f"The run is too long: {spec.metric} was at its best, {best[spec.metric]:.4g}, after {step:,.0f} of "
            f"{total:,.0f} updates. Try a lower {length_key(spec, winner)}."
        )


def length_key(spec: Spec, trial: Trial) -> str:
    """Return the user's own key for the length of a training. A program's `max_epochs` only counts its reports."""
    if not spec.command:
        return "max_epochs"
    keys = sorted(configured_lengths(spec.trial_config(trial.params)), key=lambda key: "step" not in key)
    if not keys and "${max_epochs}" in str([spec.command, spec.config]):
        return "max_epochs"
    return keys[0] if keys else "number of passes"


def _of_the_checkpoint(spec: Spec, record: Record, winner: Trial) -> Iterator[str]:
    """Say what `best_checkpoint/` holds, if that is not the model whose score was just given."""
    saved = checkpoint_for(spec, record, winner)
    if saved is None:
        if winner.checkpoints:
            yield "Its checkpoint is no longer stored: train its config again for the model."
    elif saved != (winner, winner.best_epoch):
        origin = f"its epoch {saved.epoch}" if saved.run is winner else f"its run on seed {saved.run.seed}"
        breaches = constraints.breaches_in(spec, saved.report)
        yield (
            f"That epoch has no checkpoint, so {BEST_CHECKPOINT}/ holds {origin}, with {spec.metric} {saved.value:.4g}"
            f"{f'; there its {breaches}' if breaches else ''}."
        )


def _of_confirmation(spec: Spec, record: Record, evidence: rounds.Evidence | None) -> Iterator[str]:
    price = trainings_to_find_out(spec, record, evidence.confirmation if evidence else None)
    needed = f"{price} more training{'s' * (price > 1)}"
    left = (spec.search.trainings or 0) - trainings_spent(spec, record).total
    too_little = f"search.trainings leaves {left:.3g}"
    if evidence is None and price:
        yield f"This rests on one run of each config. Confirming takes at least {needed}, and {too_little}."
    elif evidence is None:
        yield f"This rests on one run of each config{_why_unconfirmed(spec, record)}."
    elif evidence.is_seed_ignored:
        key = record.rounds(spec)[-1].seed_key
        yield (
            "Every seed gave the same value but for rounding, so the seed did nothing, and trial "
            f"{evidence.confirmation.challenger} may only have been lucky. "
            f"Seed the training from the config's `{key}`, or set confirm.seed_key to the key that it uses. "
            "If nothing in it is random, one run of each config is exact, and needs no `confirm`."
        )
    else:
        yield _verdict(spec, evidence)
        if price:
            yield f"Finding out takes at least {needed}, and {too_little}."


def _why_unconfirmed(spec: Spec, record: Record) -> str:
    if spec.confirm is None or any(run.voids_the_search for run in record.confirmations):
        return ""
    if rounds.next_round(spec, record) is None:
        return "; no other trial finished"
    is_over = all(trial.has_ended for trial in record.by_id.values()) and not rounds.missing_trials(spec, record)
    if is_over and any(run.stopped_by for run in record.confirmations):
        return "; a confirmation run was stopped, which took its config out"
    if is_over and not record.confirmations:
        return "; no trial beat the baseline, so there was nothing to confirm"
    return "; confirmation has not ended"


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
    if best.test is None:
        return
    others = {"the untuned model": untuned}
    if scored.baseline_checkpoint != scored.best_checkpoint:
        others = {"the baseline": scored.scores.baseline} | others
    figures = [f"{score.test:.4g} for {name}" for name, score in others.items() if score and score.test is not None]
    against = f", against {' and '.join(figures)}" if figures else ""
    yield f"On the test set, which had no say in that, it has {best.test:.4g}{against}."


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


def _without_winner(spec: Spec, record: Record) -> str:
    is_over = record.trials and all(trial.has_ended for trial in record.trials)
    if nearest := constraints.nearest(spec, record.trials):
        opening = "No trial met the constraints" if is_over else "No trial has met the constraints yet"
        return f"{opening}. The nearest is trial {nearest.number}: its {constraints.breaches(spec, nearest)}."
    return "No trial gave a result." if is_over else "No trial has ended with a result yet."


def _against_baseline(
    spec: Spec, winner: Trial, baseline: Trial | None, confirmation: Confirmation | None
) -> Iterator[str]:
    if baseline is None:
        yield "There is no baseline to compare with: `config` does not set every searched key."
    elif not baseline.is_finished or baseline.value is None:
        ending = "was stopped" if baseline.state == "pruned" else baseline.state
        yield f"The baseline {ending if baseline.has_ended else 'has not ended'}."
    elif breaches := constraints.breaches(spec, baseline):
        yield f"The baseline reached {baseline.value:.4g}, but its {breaches}."
    elif baseline is not winner:
        reached = f"The baseline reached {baseline.value:.4g}"
        gain = baseline.cost - winner.cost
        if gain > 0:
            share = f" ({gain / abs(baseline.value):.1%})" if baseline.value else ""
            is_confirmed = confirmation is not None and confirmation.verdict == "better"
            yield f"{reached}: {'a' if is_confirmed else 'an unconfirmed'} gain of {gain:.4g}{share} in the search."
        elif gain < 0:  # confirmation preferred the winner
            yield f"{reached} in the search."
        else:
            yield f"{reached} too: no gain."


def _verdict(spec: Spec, evidence: rounds.Evidence) -> str:
    found = evidence.confirmation
    seeds = f"On {evidence.seeds} fresh seed{'s' * (evidence.seeds > 1)}"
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
    unclear = f"{seeds}, trial {found.challenger} is not distinguishable from the baseline ({figures})."
    if found.gain <= 0:
        return unclear
    if found.seeds_needed is None:
        return f"{unclear} Even 1,000 seeds might not tell."
    return f"{unclear} If that gain is real, it would take {found.seeds_needed} seeds or more to tell."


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
