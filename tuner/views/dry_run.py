"""A space as it was understood, and the most that it can cost."""

import math

from tuner.search.asha import rungs_of
from tuner.space.spec import Spec
from tuner.views.text import count, duration, printable, settings


def describe(spec: Spec) -> str:
    goal, baseline, resources = spec.goal, spec.baseline, spec.resources
    rungs = ", ".join(f"{rung:.3g}" for rung in rungs_of(spec.max_epochs, spec.asha))
    unit = "epochs of progress" if spec.warmup_aware else "epochs"
    gpus = "a GPU if there is one" if resources.gpus is None else f"{resources.gpus:g} GPU"
    rows = {
        "Runs": spec.train or " ".join(spec.command or []),
        "Goal": f"{goal.mode} {goal.metric}, within {count(spec.max_epochs, 'epoch')}",
        "Space": f"\n{'':11}".join(f"{key}: {param.describe()}" for key, param in spec.space.items()),
        "Baseline": settings(baseline) if baseline else "none, as `config` does not set every searched key",
        "Sampler": f"{spec.search.sampler}, seed {spec.search.seed}",
        "Rungs": f"{rungs} {unit}; 1 in {spec.asha.reduction_factor:g} passes each" if spec.asha and rungs else "none",
        "Patience": f"{goal.patience}{f', min_delta {goal.min_delta:g}' * bool(goal.min_delta)}"
        if goal.patience
        else "off",
        "A trial": f"{count(resources.workers, 'worker')} with {resources.cpus:g} CPU and {gpus}",
        "At most": _cost(spec),
    }
    return printable("\n".join(f"{name:11}{text}" for name, text in rows.items()))


def _cost(spec: Spec) -> str:
    budget, trials = spec.search, spec.most_trials
    epochs = trials * spec.max_epochs
    limits = [f"{count(trials, 'trial')}, {count(epochs, 'epoch')}"] if trials < math.inf else []
    if budget.epochs:
        limits.append(f"no new trial after {count(budget.epochs, 'epoch')}")
    if budget.time_limit:
        limits.append(f"no new trial after {duration(budget.time_limit)}")
    if spec.confirm:
        has_baseline = spec.baseline is not None
        top = min(spec.confirm.top, trials - has_baseline)
        runs = (top + has_baseline) * spec.confirm.seeds * bool(top)
        limits.append(f"then {count(runs, 'confirmation run')}, {count(runs * spec.max_epochs, 'epoch')}")
        limits += [f"{count(epochs + runs * spec.max_epochs, 'epoch')} in all"] * (trials < math.inf)
    return "; ".join(limits)
