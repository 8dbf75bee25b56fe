"""Describe a space as it was understood, the most that its search can cost, and a built-in task's data."""

import math
import re
import textwrap
from collections.abc import Sequence

from tuner.record.past_run import PastRun
from tuner.record.record import Record
from tuner.record.warm_start import EarlierSearch
from tuner.search.budget import Ledger
from tuner.search.confirmation import Confirmer
from tuner.search.forecast.rungs import rung_levels
from tuner.search.pilots import Pilots
from tuner.space import dotted
from tuner.space.params import Param
from tuner.space.pilot import SHARE, pilot_config, pilot_epochs, shrinks_by_itself
from tuner.space.spec import Spec
from tuner.training.tasks import Data
from tuner.views.cost import most_cost
from tuner.views.text import count, duration, printable, settings
from tuner.views.warm_start import what_is_learnt

_NAME_WIDTH = 11
_PLAIN = r"(?:(?!\[\[|\]\]).)"  # a character that is no bracket of ours
_LONG_STRETCH = re.compile(rf"({_PLAIN}{{400}}){_PLAIN}{{100,}}({_PLAIN}{{200}})", re.DOTALL)


def describe(spec: Spec, past_runs: Sequence[PastRun] = (), warm_start: Sequence[EarlierSearch] = ()) -> str:
    goal = spec.goal
    resources = spec.resources
    gpus = "a GPU if there is one" if resources.gpus is None else f"{resources.gpus:g} GPU"
    next_line = "\n" + " " * _NAME_WIDTH
    rows = {
        "Costs": most_cost(spec, Record(goal)),
        "Trials": _trials(spec),
        "Runs": spec.train or " ".join(spec.command or []),
        "Goal": f"{goal.mode} {goal.metric}, within {count(spec.max_epochs, _epoch_name(spec))}",
        "Space": next_line.join(f"{key}: {_range(param)}" for key, param in spec.space.items()),
        "Limits": "; ".join(f"{name} {limit.describe()}" for name, limit in spec.constraints.items()),
        "Tradeoff": f"{spec.tradeoff.goal.mode} {spec.tradeoff.metric}" if spec.tradeoff else "",
        "Baseline": settings(spec.baseline) if spec.baseline else "none, as `config` does not set every searched key",
        "Past runs": next_line.join(_past_run(spec, run) for run in past_runs),
        "Warm start": next_line.join(what_is_learnt(spec, warm_start)),
        "Pilots": _pilots(spec),
        "Enqueued": "; ".join(map(settings, spec.search.enqueue)),
        "Sampler": f"{spec.search.sampler}, seed {spec.search.seed}",
        "Rungs": _rungs(spec),
        "Patience": _patience(spec),
        "A trial": f"{count(resources.workers, 'worker')} with {resources.cpus:g} CPU and {gpus}",
    }
    return printable("\n".join(name.ljust(_NAME_WIDTH) + text for name, text in rows.items() if text))


def describe_data(data: Data) -> str:
    """Count what each split holds, and show examples with what is in the loss between `[[` and `]]`."""
    lines = [""]
    for name in ("train", "dev", "test"):
        if split := data.splits.get(name):
            examples = f"{count(len(split.tokens), 'example')}, with {count(split.tokens.sum(), 'token')} in the loss"
            rows = f"{count(split.rows, 'row')}, as " if split.rows else ""
            lines.append(name.capitalize().ljust(_NAME_WIDTH) + rows + examples)
    lines += ["", "As the model will see them, with what is in the loss between [[ and ]]:"]
    for place, text in data.examples_as_seen():
        shortened = _LONG_STRETCH.sub(r"\1 … \2", text)
        lines += ["", f"{place}:", textwrap.indent(shortened.rstrip("\n"), "  ")]
    return printable("\n".join(lines))


def _past_run(spec: Spec, run: PastRun) -> str:
    if run.doubt:
        return f"{run.name} only informs the sampler, as {run.doubt}"
    is_baseline = spec.baseline and spec.key_of(run.params) == spec.key_of(spec.baseline)
    role = "the baseline" if is_baseline else f"a finished trial ({settings(run.params)})"
    if run.traces is None:
        return f"{run.name} is {role}, on your word"
    return f"{run.name} is {role}, once a start of the program has shown the same updates, batch and dev set"


def _pilots(spec: Spec) -> str:
    pilots = Pilots(spec, Record(spec.goal))
    if not pilots.may_run:
        can_scale = spec.pilot and pilots.key and spec.train and not (spec.task or spec.pilot.scale)
        if can_scale:
            return "none. For cheap ones, list the keys that shrink with the data under pilot.scale"
        return "none"
    words = f"look for {pilots.key}, each on about 1/{1 / SHARE:.0f} of the data"
    if not shrinks_by_itself(spec):
        config = pilot_config(spec, spec.trial_config(pilots.start))
        values = {key: dotted.get(config, key, pilot_epochs(spec)) for key in (spec.pilot.scale if spec.pilot else [])}
        return f"{words}: {settings(values)}"
    return words if spec.task else f"{words}, if the program is on the Trainer or Lightning and they save time"


def _range(param: Param) -> str:
    return f"{param.describe()}, when {param.describe_when()}" if param.when else param.describe()


def _rungs(spec: Spec) -> str:
    levels = ", ".join(f"{level:.3g}" for level in rung_levels(spec.max_epochs, spec.asha))
    if not spec.asha or not levels:
        return "none"
    if spec.warmup_aware:
        return f"{levels} {_epoch_name(spec)}s of progress; a trial goes on if its forecast gives it a fair chance"
    return f"{levels} {_epoch_name(spec)}s; 1 in {spec.asha.reduction_factor:g} passes each"


def _patience(spec: Spec) -> str:
    if not spec.patience:
        return "off"
    return f"{spec.patience}, min_delta {spec.min_delta:g}" if spec.min_delta else str(spec.patience)


def _trials(spec: Spec) -> str:
    limits = [f"at most {spec.most_trials:,.0f}"] if spec.most_trials < math.inf else []
    if spec.search.epochs:
        limits.append(f"no new trial after {count(spec.search.epochs, 'epoch')}")
    if spec.search.time_limit:
        limits.append(f"no new trial after {duration(spec.search.time_limit)}")
    if spec.confirm:
        record = Record(spec.goal)
        fewest, most = Confirmer(spec, record).fewest_and_most_runs()
        held_back = Ledger(spec, record).held_back() // spec.max_epochs
        if spec.search.is_auto and most:
            limits.append("whole runs on fresh seeds only while the gain is in doubt")
        elif spec.search.trainings and most:
            kept = f"{held_back} trainings are held back" if held_back else "too little is left"
            limits.append(f"{kept} to confirm, which takes {fewest} or more")
        else:
            runs = count(most, "confirmation run")
            limits.append(f"then {fewest} to {runs}" if fewest < most else f"then {runs}")
    return "; ".join(limits)


def _epoch_name(spec: Spec) -> str:
    return "evaluation" if spec.script or spec.only_in_trials else "epoch"
