"""Decide whether a past run is of the training that is searched, by what its check has found."""

import math
from collections.abc import Iterator

from tuner.curves import held_out_loss
from tuner.record.events import Metrics
from tuner.record.past_run import PastRun, Traces
from tuner.record.setup import Setup
from tuner.record.trial import Trial
from tuner.space.params import is_number
from tuner.space.spec import Spec

_SAME_LOSS = 2e-3  # as a share. One model's score differs a little from one machine to another
_SAME_METRIC = 2e-2
_SAME_COUNT = 0.02


def doubt_after_check(spec: Spec, run: PastRun, check: Trial) -> str | None:
    """Return why the run is not shown to be of this training, or None if it is."""
    setup = check.setups.get(0)
    if setup is None or run.traces is None:
        return "the program is not on the Trainer, so nothing shows that it is the same training"
    if spec.script and setup.has_own_optimizer:
        return "the script makes its own optimizer, whose rate a run's files do not show"
    if difference := next(_differences(run.traces, setup), None):
        return difference
    if run.traces.model and not check.reports:
        return "its model is not of today's kind, or could not be scored on today's dev set"
    at_the_end = [report for report in run.reports if report["step"] == run.traces.updates]
    if check.reports and at_the_end:
        if not any(_is_same_score(spec, logged, check.reports[0]) for logged in run.reports):
            was, now = at_the_end[0][spec.metric], check.reports[0][spec.metric]
            return f"its model has {spec.metric} {now:.4g} on today's dev set, and its log has {was:.4g}"
    elif run.reports:
        rows = [dev.rows or math.nan for dev in setup.dev.values()]
        if not any(math.isclose(one, run.traces.dev_rows or math.nan, rel_tol=_SAME_COUNT) for one in rows):
            return "nothing shows that it had today's dev set"
    if not (check.reports or at_the_end):
        return "it has no score at its end, and no model to score"
    return None


def _differences(traces: Traces, setup: Setup) -> Iterator[str]:
    if traces.updates != setup.updates:
        yield f"it made {traces.updates:,} updates, and today's training makes {setup.updates or 0:,}"
    for name in sorted(traces.arguments.keys() & setup.arguments.keys()):
        was, now = traces.arguments[name], setup.arguments[name]
        is_same = math.isclose(was, now, rel_tol=1e-6) if is_number(was) and is_number(now) else was == now
        if not is_same:
            yield f"its {name} was {was or 'off'}, and today's is {now or 'off'}"
    if traces.passes and setup.train.rows and setup.batch:
        passes = traces.updates / math.ceil(setup.train.rows / setup.batch)
        if not math.isclose(passes, traces.passes, rel_tol=_SAME_COUNT + setup.batch / setup.train.rows):
            yield f"its updates made {traces.passes:.3g} passes, and today's make {passes:.3g}: another batch or data"
    _, has_warmup, warmup = setup.schedule.rpartition(", warmup ")
    if has_warmup and traces.warmup is not None and abs(traces.warmup - int(warmup)) > 1:
        yield f"its warmup took {traces.warmup:,} updates, and today's takes {int(warmup):,}"


def _is_same_score(spec: Spec, logged: Metrics, fresh: Metrics) -> bool:
    was, now = held_out_loss(logged), held_out_loss(fresh)
    if was is not None and now is not None and not math.isclose(was, now, rel_tol=_SAME_LOSS):
        return False
    return math.isclose(logged[spec.metric], fresh[spec.metric], rel_tol=_SAME_METRIC)


def epochs_of(spec: Spec, run: PastRun, check: Trial | None) -> list[Metrics]:
    """Return a run's evaluations, with the check's score if it lacks a last one, as `max_epochs` epochs at most."""
    reports = run.reports
    if run.traces is None:
        return reports
    total = run.traces.updates
    if check and check.reports and all(report["step"] < total for report in reports):
        reports = [*reports, check.reports[0] | {"step": total, "total_steps": total}]
    if len(reports) <= spec.max_epochs:
        return reports
    by_epoch: dict[int, list[Metrics]] = {}
    for report in reports:
        by_epoch.setdefault(math.ceil(report["step"] * spec.max_epochs / total), []).append(report)
    return [min(several, key=spec.goal.rank) for several in by_epoch.values()]
