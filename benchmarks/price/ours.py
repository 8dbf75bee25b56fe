"""Drive tuner's own search from a task's table."""

from typing import NamedTuple

import numpy as np

from benchmarks.price.table import PILOT
from tuner.outcome.standings import Standings
from tuner.record.past_run import PastRun
from tuner.record.record import Record
from tuner.search.budget import Ledger
from tuner.search.search import Search
from tuner.space import yaml_io
from tuner.space.spec import Spec
from tuner.trainers.starter import rate_range


class Outcome(NamedTuple):
    rate: float
    epochs: int | None
    spent: float
    on_seeds: float
    verdict: str | None


def range_of(case):
    """Return the range as `tuner init` writes it."""
    return yaml_io.parse(rate_range(case.rate), "range")[0]


def search(case, is_past=False, has_pilots=True, draw=0):
    """Search under `trainings: auto` and `confirm: true`."""
    task = case.task
    spec = Spec(
        train="table:row",
        metric=task.metric,
        max_epochs=task.epochs,
        config={"learning_rate": case.rate, "rows": 16},
        space={"learning_rate": range_of(case)},
        search={"trainings": "auto"},
        pilot={"scale": ["rows"]} if has_pilots else False,
        confirm=True,
    )
    past = [PastRun("mine", spec.baseline, task.curves(case.rate, 1, case.seed))] if is_past else []
    record = Record(spec.goal, clock=lambda: 0.0)
    tuner = Search(spec, record, past_runs=past)
    random = np.random.default_rng([case.seed, draw])
    while run := tuner.next():
        for report in _reports(case, run, random):
            if not tuner.report(run, report).goes_on:
                break
        else:
            tuner.finish(run)
    standings = Standings(spec, record)
    params, found = standings.winner.params, standings.confirmation
    spent = Ledger(spec, record).trainings_spent()
    return Outcome(
        params["learning_rate"], params.get("max_epochs"), spent.total, spent.confirmation, found and found.verdict
    )


def _reports(case, run, random):
    """A fresh seed is the seen seed's run, moved by the noise, so that the other recorded seed stays unseen."""
    task, rate = case.task, run.params["learning_rate"]
    if run.is_pilot:
        recorded = {None: case.seed, 1: 1 - case.seed, 2: 2}
        reports = task.curves(rate, PILOT, recorded.get(run.seed, case.seed))
        shift = 0 if run.seed in recorded else random.normal() * task.deviation(rate, "loss", PILOT)
        # A pilot does not decode, and reports its share as the built-in trainer does.
        share = reports[-1]["step"] / task.curves(rate, 1, 0)[-1]["step"]
        return [report | {"loss": report["loss"] + shift, "pilot_share": share} for report in reports]
    reports = task.curves(rate, 1, case.seed, run.params.get("max_epochs"))
    luck = random.normal() if run.is_confirmation else 0
    shifts = {name: luck * task.deviation(rate, name) for name in {"loss", task.metric}}
    reports = [report | {name: report[name] + shift for name, shift in shifts.items()} for report in reports]
    if task.dev_words:  # the built-in trainer reports its errors as counts too
        return [report | {"substitutions": round(report["wer"] * task.dev_words / 100)} for report in reports]
    return reports
