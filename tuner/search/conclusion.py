"""A search's answer in words. It opens with what to do, and claims no more than the evidence carries."""

from collections.abc import Iterator

from tuner.record.events import Scored
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.result import Confirmation
from tuner.search import aims, confirm
from tuner.search.parting import parting
from tuner.space.spec import Spec

_HANDFUL = 5  # errors


def conclusion(
    spec: Spec, record: Record, winner: Trial | None, confirmation: Confirmation | None, scored: Scored | None
) -> str:
    out = sorted(confirm.ruled_out(spec, record))
    broke = [f"Trial {number} is out: its mean over fresh seeds breaks a constraint." for number in out]
    if winner is None or winner.value is None:
        return " ".join(["No trial met the constraints." if broke else _without_winner(spec, record), *broke])
    sentences = [_what_to_do(spec, record, winner, confirmation)]
    sentences += _of_the_winner(spec, winner, confirmation)
    sentences += broke
    sentences += _against_baseline(spec, winner, record.baseline, confirmation)
    if words := parting(winner):
        sentences.append(f"In that trial, {words}")
    sentences += _of_confirmation(spec, record, confirmation)
    if scored:
        sentences += _of_the_dev_set(spec, scored)
        sentences += _of_the_scores(spec, scored)
    return " ".join(sentences)


def _what_to_do(spec: Spec, record: Record, winner: Trial, confirmation: Confirmation | None) -> str:
    baseline = record.baseline
    if not all(trial.has_ended for trial in record.by_id.values()):
        return "Wait for the search to end before you change anything."
    if winner is baseline:
        return "Keep your config."
    if confirmation is None:
        return f"Confirm trial {winner.number} before you {'change your config' if baseline else 'rely on it'}."
    if confirmation.winner is None:
        return f"Do not rely on trial {winner.number}: no config came through confirmation."
    if baseline is None:
        return f"Use trial {winner.number}'s config."
    if confirmation.verdict == "better":
        return f"Change to trial {winner.number}'s config."
    if confirm.has_fallen(spec, record, baseline):
        return f"Change to trial {winner.number}'s config, as yours did not hold up."
    if confirmation.gain is None:
        return f"Compare trial {winner.number}'s config with yours before you change: yours has no whole run."
    return f"Trial {winner.number}'s config is probably better, but more seeds are needed to be sure."


def _of_the_winner(spec: Spec, winner: Trial, confirmation: Confirmation | None) -> Iterator[str]:
    name = "The baseline" if winner.is_baseline else f"Trial {winner.number}"
    standing = "stays" if winner.is_baseline and confirmation else "is best"
    yield f"{name} {standing}, with {spec.metric} {winner.value:.4g} at epoch {winner.best_epoch}."
    if winner.state == "pruned":
        within = " within the constraints" if spec.constraints else ""
        yield f"It was pruned, and wins only because no trial finished{within}."


def _of_confirmation(spec: Spec, record: Record, confirmation: Confirmation | None) -> Iterator[str]:
    if confirmation is None:
        why = ""
        if spec.confirm:
            why = "; confirmation has not ended" if confirm.contenders(spec, record) else "; no other trial finished"
        yield f"This rests on one run of each config{why}."
        return
    yield _verdict(spec, confirmation)
    distinct_values = {(run.trial, run.value) for run in confirmation.runs}
    has_values = all(run.value is not None for run in confirmation.runs)
    if has_values and len(distinct_values) == len({run.trial for run in confirmation.runs}):
        yield "Every seed gave the same value: if training is random, it did not use the config's seed."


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
    yield f"On the test set, which decided nothing, it has {best.test:.4g}{against}."


def _without_winner(spec: Spec, record: Record) -> str:
    is_over = record.trials and all(trial.has_ended for trial in record.trials)
    if nearest := aims.nearest(spec, record.trials):
        opening = "No trial met the constraints" if is_over else "No trial has met the constraints yet"
        return f"{opening}. The nearest is trial {nearest.number}: its {aims.breaches(spec, nearest)}."
    return "No trial gave a result." if is_over else "No trial has ended with a result yet."


def _against_baseline(
    spec: Spec, winner: Trial, baseline: Trial | None, confirmation: Confirmation | None
) -> Iterator[str]:
    if baseline is None:
        yield "There is no baseline to compare with: `config` does not set every searched key."
    elif not baseline.is_finished or baseline.value is None:
        ending = "was stopped" if baseline.state == "pruned" else baseline.state
        yield f"The baseline {ending if baseline.has_ended else 'has not ended'}."
    elif breaches := aims.breaches(spec, baseline):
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


def _verdict(spec: Spec, found: Confirmation) -> str:
    own_runs = [run for run in found.runs if found.challenger in (run.trial, None)]
    seeds = f"On {len({run.seed for run in own_runs})} fresh seeds"
    if found.challenger is None:
        kept = "" if found.winner is None else ", so the baseline is kept"
        or_broke = ", or broke a constraint on average" if spec.constraints else ""
        return f"{seeds}, every searched config diverged or failed at least once{or_broke}{kept}."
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
