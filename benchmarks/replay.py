"""Replay searches on tables of learning curves: tuner against its peers. Starts no Ray."""

import argparse
import importlib.util
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import threadpoolctl

from benchmarks.methods import BOHB, METHODS, OURS, PARTS, PEERS, STOCK
from benchmarks.table import TRAININGS, Table, simulate
from tuner.files import strict_json


def replay(table: Table, method: str, seeds: int) -> np.ndarray:
    """[seeds, epochs]: the lowest cost so far."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    runs = []
    for seed in range(seeds):
        searcher = METHODS[method](table, seed)
        with warnings.catch_warnings(action="ignore"), threadpoolctl.threadpool_limits(1):
            runs.append(simulate(table, searcher))
    return np.array(runs)


def summarize(table: Table, runs: dict[str, np.ndarray]) -> dict[str, Any]:
    target = runs[STOCK][:, -1].mean()
    methods = {}
    for name, costs in runs.items():
        reached = np.flatnonzero(costs.mean(0) <= target + 1e-12)
        methods[name] = {"epochs_to_reach_stock": int(reached[0]) + 1 if len(reached) else None}
        for trainings in (TRAININGS // 2, TRAININGS):
            values = table.sign * costs[:, trainings * table.epochs - 1]
            error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
            methods[name][f"after_{trainings}"] = {"mean": float(values.mean()), "standard_error": float(error)}
    return {"metric": table.metric, "best": table.best, "budget": TRAININGS * table.epochs, "methods": methods}


def show(name: str, result: dict[str, Any]) -> None:
    print(f"\n{name}: {result['metric']}, best row {result['best']:.2f}, budget {result['budget']} epochs")
    print(f"{'':26}{'after 10 trainings':>20}{'after 20':>18}{'epochs to reach stock':>24}")
    for method, figures in result["methods"].items():
        cells = ["{mean:.2f} ± {standard_error:.2f}".format(**figures[key]) for key in ("after_10", "after_20")]
        print(f"{method:26}{cells[0]:>20}{cells[1]:>18}{figures['epochs_to_reach_stock'] or 'never':>24}")


def draw(tables: list[Table], runs: list[dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(2, len(tables))
    rows = -(-len(tables) // columns)
    figure = Figure((5.5 * columns, 3.4 * rows + 0.6), layout="constrained")
    styles = ["-", "-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1))]
    for index, (table, costs) in enumerate(zip(tables, runs, strict=True), 1):
        axes = figure.add_subplot(rows, columns, index, title=table.name, xlabel="epochs trained")
        for name, style in zip([name for name in costs if name not in PARTS], styles, strict=False):
            axes.plot(table.sign * costs[name].mean(0), linestyle=style, label=name, lw=2.8 if name == OURS else 1.3)
        axes.axhline(table.best, color="grey", linewidth=0.8, label="best row")
        span = table.sign * np.median([runs[:, 6 * table.epochs].mean() for runs in costs.values()]) - table.best
        axes.set(ylabel=f"best {table.metric} so far", ylim=sorted([table.best - span / 20, table.best + 1.5 * span]))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2 * columns, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, metavar="TABLE")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--plot", type=Path, default=Path("runs/replay.png"))
    parser.add_argument("--parts", action="store_true", help="also run tuner with one part of its design taken out")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    names = [OURS, *PEERS, *(PARTS if args.parts else [])]
    if importlib.util.find_spec("syne_tune") is None:
        names.remove(BOHB)
        print(f'{BOHB} is left out. To add it: pip install ".[bohb]"', file=sys.stderr)
    try:
        tables = [Table(path) for path in args.tables]
    except (OSError, ValueError, LookupError, StopIteration) as error:
        parser.error(f"not a table of learning curves: {error!r}")
    runs = []
    results = {}
    for table in tables:
        runs.append({name: replay(table, name, args.seeds) for name in names})
        results[table.name] = summarize(table, runs[-1])
        if not args.json:
            show(table.name, results[table.name])
    shares = [(r["methods"][OURS]["epochs_to_reach_stock"] or np.inf) / r["budget"] for r in results.values()]
    share = float(np.exp(np.log(shares).mean()))
    if args.json:
        print(strict_json({"seeds": args.seeds, "share_of_epochs": share, "tables": results}), end="")
    else:
        print(f"\ntuner reaches stock Ray's result in {share:.2f} of its epochs (geometric mean).")
    if importlib.util.find_spec("matplotlib") is None:
        print('No plot is drawn. For one: pip install ".[bench]"', file=sys.stderr)
        return
    args.plot.parent.mkdir(parents=True, exist_ok=True)
    draw(tables, runs, args.plot)
    print(f"Plot: {args.plot}", file=sys.stderr)


if __name__ == "__main__":
    main()
