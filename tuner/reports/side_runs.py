"""Read the reports of pilots and of the checks of past runs, which have no checkpoints and are never resumed."""

import math

from tuner.curves import dev_loss, find_key
from tuner.record.events import Metrics
from tuner.record.trial import PILOT_LOSS, PILOT_SHARE, Trial
from tuner.space.pilot import is_scored_by_loss, shrinks_by_itself
from tuner.space.spec import Spec


def is_of_a_whole_training(spec: Spec, run: Trial, metrics: Metrics) -> bool:
    """Whether this score comes from a program that no hook has shrunk or stopped."""
    if find_key(spec.metric, metrics) is None:
        return False
    if run.is_pilot:
        return shrinks_by_itself(spec) and PILOT_SHARE not in metrics
    return not run.setups


def epoch_in(spec: Spec, run: Trial, metrics: Metrics) -> Metrics | None:
    """Return the figures to record, or None if the report is no evaluation.

    A pilot is scored by its held-out loss where it has one, since a decoded score is noise at that size.
    """
    key = find_key(spec.metric, metrics)
    if key is None and PILOT_SHARE not in metrics:
        return None
    figures = {name: value for name, value in metrics.items() if name != PILOT_LOSS or not run.is_pilot}
    if key is not None:
        figures[spec.metric] = metrics[key]
    loss = dev_loss(spec.metric, metrics, worst=math.nan)
    if run.is_pilot and loss is not None and is_scored_by_loss(spec):
        figures[PILOT_LOSS] = loss
    is_first_loss = run.is_pilot and not run.reports and PILOT_LOSS in figures
    return figures if is_first_loss or run.goal.metric in figures else None
