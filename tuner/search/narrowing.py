"""Keep the sampler's proposals to what the search has learnt and the sampler cannot see.

That is where the rate lies, the gradient norms, and a shorter length that has proved about as good.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from tuner.curves import lookup
from tuner.record.events import Started
from tuner.record.record import Record
from tuner.search.bowl import FACTOR
from tuner.search.walk import Walk
from tuner.space.keys import is_a_clip, is_warmup_steps
from tuner.space.spec import Spec


def clip_range(norms: list[float]) -> tuple[float, float] | None:
    """Return the clips worth trying. Below these every update is clipped, and above them none, so nothing changes."""
    norms = [norm for norm in norms if 0 < norm < math.inf]
    return (float(f"{min(norms) / 2:.2g}"), float(f"{max(norms) * 2:.2g}")) if norms else None


def narrowed(spec: Spec, record: Record, step: Started, is_new: Callable[[Mapping[str, Any]], bool]) -> Started:
    """Return the proposal within those limits, unless that has been tried."""
    walk = Walk(spec, record)
    pilots, leader = walk.pilots, walk.centre
    params = dict(step.params)
    limits = {}
    if leader and pilots.key and (pilots.rate or (spec.search.is_auto and leader.share < 1)):
        rates = list(filter(None, [pilots.rate, spec.values_of(leader.params)[pilots.key]]))
        limits[pilots.key] = min(rates, default=0) / FACTOR**0.5, max(rates, default=math.inf) * FACTOR**0.5
        norms = [lookup(report, "grad_norm") or 0.0 for report in leader.reports]
        limits |= {key: ends for key in filter(is_a_clip, params) if (ends := clip_range(norms))}
    for key, (low, high) in limits.items():
        if spec.space[key].choices is None and not low <= params[key] <= high:
            params[key] = spec.space[key].snap(float(f"{min(max(params[key], low), high):.2g}"))
    if not is_new(params):
        params = step.params
    if leader is None or leader.share == 1:
        return Started(step.trial, params)
    for key, value in params.items():
        if is_warmup_steps(key, value):
            params[key] = max(1, round(value * leader.share))
    length = {key: value for key, value in leader.params.items() if key not in spec.space}
    return Started(step.trial, params | length, share=leader.share, epochs=leader.planned_epochs)
