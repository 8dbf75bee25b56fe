"""Put a diagnosis into plain words."""

from collections.abc import Iterator

from tuner.curves import divergence_in_words
from tuner.trainers.inspect.diagnose import USUAL_CLIP, Diagnosis, Evaluation
from tuner.trainers.inspect.infer import Inferred

_SPIKES_SHOWN = 12
# By whether the loss spikes too.
_CAUSE_OF_SPIKES = {
    True: " The loss does too: training was unstable there.",
    False: " The loss does not, which points at decoding, such as repetition loops.",
    None: "",
}


def narrate(found: Diagnosis) -> Iterator[str]:
    if found.was_resumed:
        yield "The run was resumed. Where steps repeat, the later entries count."
    if found.first_not_finite is not None:
        yield f"A loss or score is NaN or infinite from step {found.first_not_finite:,}. Those never count as best."
    if found.planned_steps and found.steps < found.planned_steps:
        yield f"The log ends at step {found.steps:,} of {found.planned_steps:,}."
    if found.params:
        yield f"It was a trial of a search, with {', '.join(f'{key}={value}' for key, value in found.params.items())}."
    yield from _evaluations(found)
    if worst := found.trainer_kept_worst:
        yield (
            f"The Trainer recorded the worst {_name(worst)} ({worst.value:.4g}, step {worst.step:,}) as its best, "
            "and may have kept that checkpoint. Check greater_is_better."
        )
    yield _schedule(found.schedule)
    if not found.norms_logged:
        yield "Gradient norm: unknown, as none was logged."
    else:
        share = f"{found.norms_above_clip} of {found.norms_logged}"
        yield f"Gradient norm: {share} logged norms are above {USUAL_CLIP}, the usual clip."


def _when(at: Evaluation) -> str:
    return f"step {at.step:,}" if at.epoch is None else f"epoch {at.epoch:.4g}, step {at.step:,}"


def _name(at: Evaluation) -> str:
    return at.metric.upper() if at.metric in ("wer", "cer", "bleu") else at.metric


def _evaluations(found: Diagnosis) -> Iterator[str]:
    best = found.best
    if best is None:
        cause = "no score of a known kind is finite" if found.evaluations else "the log has no evaluation"
        yield f"Best evaluation: unknown, as {cause}."
        return
    is_fraction = best.metric.endswith(("wer", "cer")) and best.value < 1
    caveat = " That may be a fraction, not a percentage." if is_fraction else ""
    yield f"Best {_name(best)}: {best.value:.4g} at {_when(best)}.{caveat}"
    if found.other_sets:
        others = "; ".join(f"{other.metric} {other.value:.4g}" for other in found.other_sets)
        yield f"  At that step, the other dev sets or variants have: {others}."
    if found.other_bests:
        others = "; ".join(f"{_name(other)} {other.value:.4g} at step {other.step:,}" for other in found.other_bests)
        yield f"  Other scores at their best (choose one with --metric): {others}."
    if found.share_after_best:
        yield f"{found.share_after_best:.0%} of the {found.steps:,} steps came after it."
    else:
        yield "That is the last step: the run may still have been improving."
    for stop in found.patience:
        if stop.at is None:
            yield f"  Patience {stop.patience} or more would not have stopped it."
            break
        cost = "keeping the best" if stop.best == best else f"with only {stop.best.value:.4g}"
        yield f"  Patience {stop.patience} would have stopped at {_when(stop.at)}, {cost}."
    if start := found.loss_rises_from:
        yield f"Overfitting: the eval loss rises from {_when(start)} on."
    if found.parts_from_loss:
        first, last = found.parts_from_loss
        yield divergence_in_words(_name(first), first.value, last.value)
    if found.spikes:
        yield f"{_name(best)} spikes at {_places(found.spikes)}.{_CAUSE_OF_SPIKES[found.loss_spikes_too]}"


def _places(spikes: list[Evaluation]) -> str:
    is_by_epoch = spikes[0].epoch is not None
    unit = "epoch" if is_by_epoch else "step"
    if len(spikes) > 1:
        unit += "s"
    places = []
    for spike in spikes[:_SPIKES_SHOWN]:
        has_epoch = is_by_epoch and spike.epoch is not None
        places.append(f"{spike.epoch:.4g}" if has_epoch else str(spike.step))
    more = f" and {len(spikes) - len(places)} more" if len(spikes) > len(places) else ""
    return f"{unit} {', '.join(places)}{more}"


def _schedule(schedule: Inferred) -> str:
    def known(value: float | None) -> str:
        return "unknown" if value is None else f"{value:,}"

    decay = f", lr_decay {schedule.lr_decay}" if schedule.lr_decay else ""
    if schedule.decay_ratio:
        decay += f", decay_ratio {schedule.decay_ratio}"
    remark = f" ({schedule.remark})" if schedule.remark else ""
    return (
        f"Schedule: {schedule.name}, peak {known(schedule.learning_rate)}, warmup {known(schedule.warmup_steps)}, "
        f"total steps {known(schedule.total_steps)}{decay}{remark}."
    )
