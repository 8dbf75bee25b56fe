"""Describes a space as it was understood, and the most that its search can cost."""

import math

from tuner.search.forecast.rungs import rung_levels
from tuner.space.params import Param
from tuner.space.spec import Spec
from tuner.views.text import count, duration, printable, settings

_NAME_WIDTH = 11


def describe(spec: Spec) -> str:
    goal = spec.goal
    resources = spec.resources
    gpus = "a GPU if there is one" if resources.gpus is None else f"{resources.gpus:g} GPU"
    next_line = "\n" + " " * _NAME_WIDTH
    rows = {
        "Runs": spec.train or " ".join(spec.command or []),
        "Goal": f"{goal.mode} {goal.metric}, within {count(spec.max_epochs, 'epoch')}",
        "Space": next_line.join(f"{key}: {_range(param)}" for key, param in spec.space.items()),
        "Limits": "; ".join(f"{name} {limit.describe()}" for name, limit in spec.constraints.items()),
        "Tradeoff": f"{spec.tradeoff.goal.mode} {spec.tradeoff.metric}" if spec.tradeoff else "",
        "Baseline": settings(spec.baseline) if spec.baseline else "none, as `config` does not set every searched key",
        "Enqueued": "; ".join(map(settings, spec.search.enqueue)),
        "Sampler": f"{spec.search.sampler}, seed {spec.search.seed}",
        "Rungs": _rungs(spec),
        "Patience": _patience(spec),
        "A trial": f"{count(resources.workers, 'worker')} with {resources.cpus:g} CPU and {gpus}",
        "At most": _cost(spec),
    }
    return printable("\n".join(name.ljust(_NAME_WIDTH) + text for name, text in rows.items() if text))


def _range(param: Param) -> str:
    return f"{param.describe()}, when {param.describe_when()}" if param.when else param.describe()


def _rungs(spec: Spec) -> str:
    levels = ", ".join(f"{level:.3g}" for level in rung_levels(spec.max_epochs, spec.asha))
    if not spec.asha or not levels:
        return "none"
    if spec.warmup_aware:
        return f"{levels} epochs of progress; a trial goes on if its forecast gives it a fair chance"
    return f"{levels} epochs; 1 in {spec.asha.reduction_factor:g} passes each"


def _patience(spec: Spec) -> str:
    if not spec.patience:
        return "off"
    return f"{spec.patience}, min_delta {spec.min_delta:g}" if spec.min_delta else str(spec.patience)


def _cost(spec: Spec) -> str:
    trials = spec.most_trials
    epochs = trials * spec.max_epochs
    limits = [f"{count(trials, 'trial')}, {count(epochs, 'epoch')}"] if trials < math.inf else []
    if spec.search.epochs:
        limits.append(f"no new trial after {count(spec.search.epochs, 'epoch')}")
    if spec.search.time_limit:
        limits.append(f"no new trial after {duration(spec.search.time_limit)}")
    if spec.confirm:
        baselines = 1 if spec.baseline else 0
        top = min(spec.confirm.top, trials - baselines)
        runs = (top + baselines) * spec.confirm.most_seeds if top else 0
        limits.append(f"then {count(runs, 'confirmation run')}, {count(runs * spec.max_epochs, 'epoch')}")
        if trials < math.inf:
            limits.append(f"{count(epochs + runs * spec.max_epochs, 'epoch')} in all")
    return "; ".join(limits)
