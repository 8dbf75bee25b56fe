"""Keep the sampler's proposals to what the search has learnt and the sampler cannot see.

That is where the rate lies, the gradient norms, and a shorter length that has proved about as good.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from tuner.curves import lookup
from tuner.record.events import Started
from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.bowl import FACTOR
from tuner.search.pilots import Pilots
from tuner.search.walk import Walk
from tuner.space.keys import is_a_clip, is_warmup_steps
from tuner.space.params import is_number
from tuner.space.spec import Spec

_GOLDEN = 0.618  # whose multiples spread evenly between 0 and 1


def clip_range(norms: list[float]) -> tuple[float, float] | None:
    """Return the clips worth trying. Below these every update is clipped, and above them none, so nothing changes."""
    norms = [norm for norm in norms if 0 < norm < math.inf]
    return (float(f"{min(norms) / 2:.2g}"), float(f"{max(norms) * 2:.2g}")) if norms else None


def narrowed(spec: Spec, record: Record, step: Started, is_new: Callable[[Mapping[str, Any]], bool]) -> Started:
    """Return the proposal within those limits, or as it is if that would repeat a trial."""
    if not record.pilots and all(trial.share == 1 for trial in record.trials):
        return step
    walk = Walk(spec, record)
    leader = walk.centre
    if leader is None:
        return step
    at_the_edge, inside = dict(step.params), dict(step.params)
    place = step.trial.number * _GOLDEN % 1
    for key, (low, high) in _limits(spec, walk.pilots, leader).items():
        param = spec.space[key]
        if key in step.params and param.choices is None and not low <= (value := step.params[key]) <= high:
            at_the_edge[key] = param.snap(float(f"{min(max(value, low), high):.2g}"))
            inside[key] = param.snap(float(f"{low * (high / low) ** place:.3g}"))
    for params in (at_the_edge, inside):
        if leader.share < 1:
            params |= _as_short_as(spec, leader, params)
        if is_new(params):
            return Started(step.trial, params, share=leader.share, epochs=leader.planned_epochs)
    return step


def _limits(spec: Spec, pilots: Pilots, leader: Trial) -> dict[str, tuple[float, float]]:
    if not (pilots.key and (pilots.rate or (spec.search.is_auto and leader.share < 1))):
        return {}
    rates = [rate for rate in (pilots.rate, spec.values_of(leader.params)[pilots.key]) if is_number(rate) and rate > 0]
    limits = {pilots.key: (min(rates) / FACTOR**0.5, max(rates) * FACTOR**0.5)} if rates else {}
    clips = clip_range([lookup(report, "grad_norm") or 0.0 for report in leader.reports])
    return limits | {key: clips for key in spec.space if clips and is_a_clip(key)}


def _as_short_as(spec: Spec, leader: Trial, params: dict[str, Any]) -> dict[str, Any]:
    warmups = {key: max(1, round(value * leader.share)) for key, value in params.items() if is_warmup_steps(key, value)}
    return warmups | {key: value for key, value in leader.params.items() if key not in spec.space}
