"""How much of the possible gain over a baseline each method finds in a few trainings, on tables of learning curves."""

import argparse
import functools
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import threadpoolctl

from benchmarks.methods import OURS, ByHand, Optuna, Tuner
from benchmarks.table import Costs, Method, Table, simulate
from tuner.files import strict_json

BUDGETS = (3, 5, 10)
PEERS: dict[str, Callable[..., Method]] = {
    "by hand": ByHand,
    "Optuna TPE + Hyperband": functools.partial(Optuna, sampler="TPESampler"),
    "random": functools.partial(Optuna, sampler="RandomSampler"),
}
OWN: dict[str, Callable[..., Method]] = {OURS: Tuner, "tuner, no checkpoints": functools.partial(Tuner, saves=False)}


def baseline_row(table: Table, seed: int) -> int:
    """A row from the middle half of the table, by the cost of its whole run."""
    order = sorted(range(len(table.rows)), key=table.cost_of_row)
    return int(np.random.default_rng(seed).choice(order[len(order) // 4 : len(order) - len(order) // 4]))


def searches(table: Table, name: str, seed: int, row: int) -> list[Costs]:
    """One for each budget. Ours is told its budget. A peer cannot be, so its shorter searches begin its longest."""
    baseline = table.indices_of(row)
    if name in OWN:
        return [simulate(table, OWN[name](table, seed, trainings=n, baseline=baseline), n, workers=1) for n in BUDGETS]
    return [simulate(table, PEERS[name](table, seed, baseline=baseline), max(BUDGETS), workers=1)] * len(BUDGETS)


def shares(table: Table, name: str, seeds: range) -> np.ndarray:
    """[seeds, budgets, the best value seen and the config handed back]: the share of the gain to the best row."""
    found = np.zeros((len(seeds), len(BUDGETS), 2))
    for index, seed in enumerate(seeds):
        row = baseline_row(table, seed)
        start = table.cost_of_row(row)
        possible = start - table.sign * table.best
        with warnings.catch_warnings(action="ignore"), threadpoolctl.threadpool_limits(1):
            runs = searches(table, name, seed, row)
        ends = np.array([np.array(costs)[:, n * table.epochs - 1] for n, costs in zip(BUDGETS, runs, strict=True)])
        found[index] = (start - ends) / possible if possible else 1
    return found


def by_budget(values: np.ndarray) -> dict[str, float]:
    return {str(budget): float(value) for budget, value in zip(BUDGETS, values, strict=True)}


def standard_error(values: np.ndarray) -> np.ndarray:
    return values.std(0, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.full(values.shape[1:], np.nan)


def summarize(runs: dict[str, dict[str, np.ndarray]]) -> dict[str, Any]:
    def each(figure: Callable[[np.ndarray], np.ndarray]) -> dict[str, Any]:
        return {table: {name: by_budget(figure(found)) for name, found in row.items()} for table, row in runs.items()}

    return {
        "tables": each(lambda found: found[..., 0].mean(0)),
        "standard_errors": each(lambda found: standard_error(found[..., 0])),
        "handed_back": each(lambda found: found[..., 1].mean(0)),
    }


def show(runs: dict[str, dict[str, np.ndarray]], names: list[str]) -> None:
    def line(title: str, cells: list[np.ndarray]) -> None:
        print(f"{title:24}" + "".join(" / ".join(f"{share:.2f}" for share in cell).rjust(24) for cell in cells))

    print(f"After {' / '.join(map(str, BUDGETS))} trainings".ljust(24) + "".join(f"{name:>24}" for name in names))
    for table, row in runs.items():
        line(table, [row[name][..., 0].mean(0) for name in names])
    for title, column in (("Mean", 0), ("Mean, as handed back", 1)):
        line(title, [np.mean([row[name][..., column].mean(0) for row in runs.values()], axis=0) for name in names])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, metavar="TABLE")
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--method", action="append", choices=[*OWN, *PEERS], help="by default, tuner and all peers")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    names = args.method or [OURS, *PEERS]
    try:
        tables = [Table(path) for path in args.tables]
    except (OSError, ValueError, LookupError, StopIteration) as error:
        parser.error(f"not a table of learning curves: {error!r}")
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    runs = {table.name: {name: shares(table, name, seeds) for name in names} for table in tables}
    if args.json:
        print(strict_json(summarize(runs)), end="")
    else:
        show(runs, names)


if __name__ == "__main__":
    main()
