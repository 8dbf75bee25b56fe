"""Replay searches on tables of learning curves: tuner against its peers. Starts no Ray."""

import argparse
import importlib.util
import itertools
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import threadpoolctl

from benchmarks import syne
from benchmarks.methods import METHODS, OURS, PARTS, PEERS, STOCK
from benchmarks.table import TRAININGS, Table, simulate
from tuner.files import strict_json


def replay(table: Table, method: str, seeds: int) -> np.ndarray:
    """[2, seeds, epochs]: the lowest cost so far, and that of the config which would be handed back."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    runs = []
    for seed in range(seeds):
        searcher = METHODS[method](table, seed)
        with warnings.catch_warnings(action="ignore"), threadpoolctl.threadpool_limits(1):
            runs.append(simulate(table, searcher))
    return np.array(runs).swapaxes(0, 1)


def _epochs_to_reach(costs: np.ndarray, target: float | None) -> int | None:
    """Until the mean over seeds is as good."""
    reached = [] if target is None else np.flatnonzero(costs.mean(0) <= target + 1e-12)
    return int(reached[0]) + 1 if len(reached) else None


def _mean_and_error(values: np.ndarray) -> dict[str, float]:
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return {"mean": float(values.mean()), "standard_error": float(error)}


def summarize(table: Table, runs: dict[str, np.ndarray]) -> dict[str, Any]:
    finals = {name: costs[:, -1].mean() for name, costs in runs.items() if name in PEERS}
    methods = {}
    for name, costs in runs.items():
        methods[name] = {
            "epochs_to_reach_stock": _epochs_to_reach(costs, finals.get(STOCK)),
            "epochs_to_reach_best_peer": _epochs_to_reach(costs, min(finals.values(), default=None)),
        }
        for trainings in (TRAININGS // 2, TRAININGS):
            methods[name][f"after_{trainings}"] = _mean_and_error(table.sign * costs[:, trainings * table.epochs - 1])
    return {"metric": table.metric, "best": table.best, "budget": TRAININGS * table.epochs, "methods": methods}


def share_of_epochs(results: dict[str, Any], key: str) -> float:
    """The geometric mean over tables. Infinite if tuner never gets there on one, or was not run."""
    shares = [(r["methods"].get(OURS, {}).get(key) or np.inf) / r["budget"] for r in results.values()]
    return float(np.exp(np.log(shares).mean()))


def show(name: str, result: dict[str, Any]) -> None:
    print(f"\n{name}: {result['metric']}, best row {result['best']:.3f}, budget {result['budget']} epochs")
    print(f"{'':26}{'after 10 trainings':>20}{'after 20':>18}{'handed back':>18}", end="")
    print(f"{'epochs to reach stock':>24}{'the best peer':>16}")
    for method, figures in result["methods"].items():
        keys = ("after_10", "after_20", "handed_back")
        half, whole, handed_back = ("{mean:.3f} ± {standard_error:.3f}".format(**figures[key]) for key in keys)
        stock, best = (figures[f"epochs_to_reach_{peer}"] or "-" for peer in ("stock", "best_peer"))
        print(f"{method:26}{half:>20}{whole:>18}{handed_back:>18}{stock:>24}{best:>16}")


def method_names(text: str) -> list[str]:
    """Commas part the names, but for the one in a name such as `tuner, no pruning`."""
    names: list[str] = []
    for piece in map(str.strip, text.split(",")):
        if names and f"{names[-1]}, {piece}" in METHODS:
            names[-1] += f", {piece}"
        else:
            names.append(piece)
    for name in names:
        if name not in METHODS:
            raise argparse.ArgumentTypeError(f"no method is called '{name}'. There are: {'; '.join(METHODS)}")
        if lack := syne.lacking(name):
            raise argparse.ArgumentTypeError(lack)
    return names


def _default_names() -> list[str]:
    for lack in filter(None, map(syne.lacking, PEERS)):
        print(f"Left out: {lack}", file=sys.stderr)
    return [OURS, *(name for name in PEERS if not syne.lacking(name))]


def draw(tables: list[Table], runs: list[dict[str, np.ndarray]], path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(2, len(tables))
    rows = -(-len(tables) // columns)
    figure = Figure((5.5 * columns, 3.4 * rows + 0.6), layout="constrained")
    styles = ["-", "-", "--", "-.", ":", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1))]
    for index, (table, costs) in enumerate(zip(tables, runs, strict=True), 1):
        axes = figure.add_subplot(rows, columns, index, title=table.name, xlabel="epochs trained")
        for name, style in zip([name for name in costs if name not in PARTS], itertools.cycle(styles)):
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
    parser.add_argument("--methods", type=method_names, metavar="NAME,NAME", help="by default, tuner and all peers")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--plot", type=Path, default=Path("runs/replay.png"))
    parser.add_argument("--parts", action="store_true", help="also run tuner with one part of its design taken out")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    names = args.methods or _default_names()
    if args.parts:
        names += [name for name in PARTS if name not in names]
    try:
        tables = [Table(path) for path in args.tables]
    except (OSError, ValueError, LookupError, StopIteration) as error:
        parser.error(f"not a table of learning curves: {error!r}")
    runs = []
    results = {}
    for table in tables:
        costs = {name: replay(table, name, args.seeds) for name in names}
        runs.append({name: seen for name, (seen, _) in costs.items()})
        results[table.name] = summarize(table, runs[-1])
        for name, (_, handed_back) in costs.items():
            results[table.name]["methods"][name]["handed_back"] = _mean_and_error(table.sign * handed_back[:, -1])
        if not args.json:
            show(table.name, results[table.name])
    share = share_of_epochs(results, "epochs_to_reach_stock")
    of_best_peer = share_of_epochs(results, "epochs_to_reach_best_peer")
    if args.json:
        shares = {"share_of_epochs": share, "share_of_best_peers_epochs": of_best_peer}
        print(strict_json({"seeds": args.seeds, **shares, "tables": results}), end="")
    elif OURS in names and STOCK in names:
        print(f"\ntuner reaches stock Ray's result in {share:.2f} of its epochs (geometric mean),", end=" ")
        print(f"and the best peer's in {of_best_peer:.2f}.")
    if importlib.util.find_spec("matplotlib") is None:
        print('No plot is drawn. For one: pip install ".[bench]"', file=sys.stderr)
        return
    args.plot.parent.mkdir(parents=True, exist_ok=True)
    draw(tables, runs, args.plot)
    print(f"Plot: {args.plot}", file=sys.stderr)


if __name__ == "__main__":
    main()
