"""Conditional, constrained and two-aim problems, beside Optuna's TPE with its own support for each.

The problems are formulas with the shape of a fine-tuning, and a little noise. Each trial is one report, so nothing is
pruned and only the samplers are compared. A result is the noiseless value of the config that a search would pick.
"""

import argparse
import math
import random
import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import optuna

from tuner.record.record import Record
from tuner.search.search import Search
from tuner.space.spec import Spec

Params = dict[str, Any]
NOISE = 0.1  # of WER


def log_range(low: float, high: float, **more: Any) -> dict[str, Any]:
    return {"type": "float", "low": low, "high": high, "log": True} | more


def off(value: float, best: float) -> float:
    """The squared distance, in orders of magnitude."""
    return math.log10(value / best) ** 2


def schedules(params: Params) -> dict[str, float]:
    """Each schedule and optimizer has parameters of its own, and its own best rate."""
    best_rate = {"linear": 3e-4, "wsd": 2e-4, "plateau": 1e-4}[params["schedule"]]
    wer = 20 + off(params["warmup"], 200)
    if params["schedule"] == "linear":
        wer += 1
    elif params["schedule"] == "wsd":
        wer += 12 * (params["decay_ratio"] - 0.25) ** 2
    else:
        wer += 0.6 + 5 * (params["factor"] - 0.5) ** 2 + 0.1 * (params["patience"] - 2) ** 2
    if params["optimizer"] == "adamw":
        wer += 0.5 * off(params["weight_decay"], 0.05)
    else:
        wer += 0.8 + 10 * (params["momentum"] - 0.9) ** 2
        best_rate *= 20
    return {"wer": wer + 3 * off(params["rate"], best_rate)}


def sizes(params: Params) -> dict[str, float]:
    """Larger adapters and longer windows score better, and are slower. Larger batches are faster, and need memory."""
    rank, window, batch = params["rank"], params["window"], params["batch"]
    wer = 18 + 8 / rank**0.5 + 30 / window + 3 * off(params["rate"], 1e-4 * batch**0.5) + off(params["warmup"], 200)
    speed = 60_000 * batch / (batch + 12) / (window**0.7 * (1 + rank / 64))
    return {"wer": wer + 1.5 * off(batch, 8), "speed": speed, "memory": 1 + batch * window * (1 + rank / 256) / 40}


@dataclass
class Problem:
    score: Callable[[Params], dict[str, float]]
    space: dict[str, dict[str, Any]]
    keys: dict[str, Any] = field(default_factory=dict)


SHARED = {"rate": log_range(1e-5, 3e-2), "warmup": log_range(10, 3000)}
SIZES = SHARED | {
    "rank": log_range(2, 256) | {"type": "int"},
    "window": log_range(3, 30),
    "batch": log_range(2, 128) | {"type": "int"},
}
PROBLEMS = {
    "conditional": Problem(
        schedules,
        SHARED
        | {
            "schedule": {"choices": ["linear", "wsd", "plateau"]},
            "decay_ratio": {"type": "float", "low": 0.05, "high": 0.8, "when": {"schedule": ["wsd"]}},
            "factor": {"type": "float", "low": 0.1, "high": 0.9, "when": {"schedule": ["plateau"]}},
            "patience": {"type": "int", "low": 1, "high": 6, "when": {"schedule": ["plateau"]}},
            "optimizer": {"choices": ["adamw", "sgd"]},
            "weight_decay": log_range(1e-4, 1, when={"optimizer": ["adamw"]}),
            "momentum": {"type": "float", "low": 0.5, "high": 0.99, "when": {"optimizer": ["sgd"]}},
        },
    ),
    "constrained": Problem(sizes, SIZES, {"constraints": {"speed": {"min": 5000}, "memory": {"max": 6}}}),
    "tradeoff": Problem(sizes, SIZES, {"tradeoff": {"metric": "speed", "mode": "max"}}),
}
Observe = Callable[[Params], dict[str, float]]


def run_tuner(problem: Problem, observe: Observe, trials: int, seed: int, sampler: str) -> None:
    search_keys = {"trials": trials, "seed": seed, "sampler": sampler}
    spec = Spec(train="f:f", metric="wer", max_epochs=1, space=problem.space, search=search_keys, **problem.keys)
    search = Search(spec, Record(spec.goal))
    while trial := search.next():
        search.report(trial, observe(trial.params))
        search.finish(trial)


def run_optuna(problem: Problem, observe: Observe, trials: int, seed: int, **options: Any) -> None:
    def objective(trial: optuna.Trial) -> Any:
        params: Params = {}
        for key, param in problem.space.items():
            if any(params[parent] not in values for parent, values in param.get("when", {}).items()):
                continue
            if "choices" in param:
                params[key] = trial.suggest_categorical(key, param["choices"])
            else:
                suggest = trial.suggest_int if param["type"] == "int" else trial.suggest_float
                params[key] = suggest(key, param["low"], param["high"], log=param.get("log", False))
        report = observe(params)
        for name, excess in excesses(problem, report).items():
            trial.set_constraint(name, excess)
        return (report["wer"], -report["speed"]) if "tradeoff" in problem.keys else report["wer"]

    directions = ["minimize"] * (2 if "tradeoff" in problem.keys else 1)
    sampler = optuna.samplers.TPESampler(seed=seed, **options)
    optuna.create_study(directions=directions, sampler=sampler).optimize(objective, trials)


def excesses(problem: Problem, report: dict[str, float]) -> dict[str, float]:
    limits = problem.keys.get("constraints", {})
    return {
        name: report[name] / limit["max"] - 1 if "max" in limit else 1 - report[name] / limit["min"]
        for name, limit in limits.items()
    }


def result(problem: Problem, tried: list[tuple[dict[str, float], float]]) -> float:
    """`tried` has each trial's true report and its observed WER. With two aims, the area that the front dominates."""
    if "tradeoff" in problem.keys:
        area, slowest = 0.0, 3.0  # up to a WER of 35, and down to a speed of 10³, on a log scale
        for wer, speed in sorted((true["wer"], math.log10(true["speed"])) for true, _ in tried):
            area += max(0, 35 - wer) * max(0, speed - slowest)
            slowest = max(slowest, speed)
        return area
    able = [(seen, true["wer"]) for true, seen in tried if max(excesses(problem, true).values(), default=0) <= 0]
    return min(able)[1] if able else math.nan


METHODS: dict[str, Callable[..., None]] = {
    "tuner": lambda *run: run_tuner(*run, sampler="auto"),
    "tuner, sampler: tpe": lambda *run: run_tuner(*run, sampler="tpe"),
    "Optuna TPE": run_optuna,
    "Optuna TPE, multivariate with groups": lambda *run: run_optuna(*run, multivariate=True, group=True),
    "random": lambda *run: run_tuner(*run, sampler="random"),
}


def one_search(problem: Problem, method: str, trials: int, seed: int) -> list[tuple[dict[str, float], float]]:
    noise = random.Random(seed)
    tried = []

    def observe(params: Params) -> dict[str, float]:
        true = problem.score(params)
        tried.append((true, true["wer"] + noise.gauss(0, NOISE)))
        return true | {"wer": tried[-1][1]}

    METHODS[method](problem, observe, trials, seed)
    return tried


def summary(values: list[float]) -> str:
    found = [value for value in values if not math.isnan(value)]
    missed = f" ({len(values) - len(found)} found none)" if len(found) < len(values) else ""
    return f"{statistics.mean(found):.2f} ± {statistics.stdev(found) / len(found) ** 0.5:.2f}{missed}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, nargs="+", default=[20, 50])
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    for name, problem in PROBLEMS.items():
        for method in METHODS:
            runs = [one_search(problem, method, max(options.trials), seed) for seed in range(options.seeds)]
            cells = [summary([result(problem, tried[:trials]) for tried in runs]) for trials in options.trials]
            print(f"| {name} | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
