"""Whether averaged weights tell early which run ends best, what they gain, and what they cost.

python -m benchmarks.averaging [TABLE]     Rank correlations and the gain, from a table's recorded curves.
python -m benchmarks.averaging --train N   The gain of `average_weights` on the quickstart, with the first N configs.
python -m benchmarks.averaging --cost      Seconds an epoch and the size of a checkpoint, with and without.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from tuner.space.load import load_space
from tuner.training import tasks

if TYPE_CHECKING:
    from tuner.training.trainer import Trainer

Row = dict[str, Any]
Estimate = tuple[float, float, float]
"""A value, and the ends of its 95% interval."""

TABLE = Path(__file__).parent / "tables/g2p-averaged.jsonl"
SIGNALS = ("wer", "perplexity", "avg_perplexity")
_QUICKSTART = Path(__file__).parent.parent / "search_spaces/quickstart.yaml"
_RESAMPLES = 5000


def bootstrap(statistic: Callable[..., np.ndarray], *columns: np.ndarray) -> Estimate:
    """A percentile interval over resampled rows. The statistic works along the last axis."""
    size = len(columns[0])
    draws = np.random.default_rng(0).integers(size, size=(_RESAMPLES, size))
    # A draw of one row alone has no correlation.
    low, high = np.nanpercentile(statistic(*(column[draws] for column in columns)), [2.5, 97.5])
    return float(statistic(*columns)), float(low), float(high)


def spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return stats.pearsonr(stats.rankdata(first, axis=-1), stats.rankdata(second, axis=-1), axis=-1).statistic


def _lead(ours: np.ndarray, theirs: np.ndarray, final: np.ndarray) -> np.ndarray:
    return spearman(ours, final) - spearman(theirs, final)


def _mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=-1)


def values_at(rows: list[Row], name: str, share: float) -> np.ndarray:
    """Each row's value after this share of its epochs."""
    return np.array([row[name][math.ceil(share * len(row[name])) - 1] for row in rows])


def groups_of(rows: list[Row]) -> dict[str, list[Row]]:
    """The better half is the one that a search has trouble telling apart."""
    ranked = sorted(rows, key=lambda row: row["wer"][-1])
    return {"all rows": rows, "better half": ranked[: len(rows) // 2]}


def correlations(rows: list[Row], share: float) -> dict[str, Estimate]:
    """Of each early signal with the final WER. Differences are paired: both sides see the same resampled rows."""
    final = values_at(rows, "wer", 1)
    early = {name: values_at(rows, name, share) for name in SIGNALS}
    found = {name: bootstrap(spearman, values, final) for name, values in early.items()}
    for rival in ("wer", "perplexity"):
        found[f"avg_perplexity - {rival}"] = bootstrap(_lead, early["avg_perplexity"], early[rival], final)
    return found


def wer_changes(rows: list[Row]) -> np.ndarray:
    return values_at(rows, "avg_wer", 1) - values_at(rows, "wer", 1)


def _shown(estimate: Estimate) -> str:
    return "{:+.2f} [{:+.2f}, {:+.2f}]".format(*estimate)


def print_correlations(rows: list[Row]) -> None:
    print("Spearman correlation with the final WER of the raw weights, with 95% bootstrap intervals:")
    for label, group in groups_of(rows).items():
        for share in (0.25, 0.5):
            print(f"  {label} ({len(group)}), at {share:.0%} of the run")
            for name, estimate in correlations(group, share).items():
                print(f"    {name:<28}{_shown(estimate)}")


def print_changes(rows: list[Row]) -> None:
    print("Mean change in final WER from averaging (below 0 is better):")
    for label, group in groups_of(rows).items():
        changes = wer_changes(group)
        tally = f"{(changes < 0).sum()} better, {(changes > 0).sum()} worse"
        print(f"  {label} ({len(group)}): {_shown(bootstrap(_mean, changes))}; {tally}")


def _quickstart(params: dict[str, Any]) -> "Trainer":
    from tuner.training.trainer import Trainer  # reading a table needs no torch

    config = load_space(_QUICKSTART).spec.trial_config(params)
    return Trainer(tasks.parse(config | {"threads": 1}))


def trained(params: dict[str, Any]) -> Row:
    """One run gives both final scores, as averaging leaves the raw weights as they would be without it."""
    from tuner.training.evaluate import evaluate

    trainer = _quickstart(params | {"average_weights": True})
    trainer.fit()
    raw = evaluate(trainer.task, trainer.data, "dev", trainer.config)[0]["wer"]
    averaged = trainer.reports[-1]["wer"]
    print(f"{params}: final WER {raw:.2f}, averaged {averaged:.2f}", flush=True)
    return {"wer": [raw], "avg_wer": [averaged]}


def print_cost(epochs: int = 12) -> None:
    """An epoch is its updates, its validation and its checkpoint."""
    trainers = {flag: _quickstart({"average_weights": flag}) for flag in (False, True)}
    seconds: dict[bool, list[float]] = {flag: [] for flag in trainers}
    sizes = {}
    for _ in range(epochs):
        for flag, trainer in trainers.items():  # by turns, so that both meet the same machine
            with tempfile.TemporaryDirectory() as folder:
                began = time.process_time()
                trainer._train_epoch(None)
                trainer.validate()
                trainer.save(Path(folder))
                seconds[flag].append(time.process_time() - began)
                sizes[flag] = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    for flag in trainers:
        median = statistics.median(seconds[flag])
        print(f"average_weights {flag}: {median:.3f} CPU seconds an epoch (median); checkpoint {sizes[flag]:,} bytes")
    ratios = np.array(seconds[True]) / np.array(seconds[False])
    print(f"Extra time, in percent (mean of {epochs} epochs): {_shown(bootstrap(_mean, 100 * (ratios - 1)))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path, nargs="?", default=TABLE)
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--train", type=int, metavar="N")
    job.add_argument("--cost", action="store_true")
    args = parser.parse_args()
    if args.cost:
        print_cost()
        return
    if not args.table.is_file():
        parser.error(f"no such file: {args.table}")
    rows = [json.loads(line) for line in args.table.read_text().splitlines()]
    if missing := [name for name in (*SIGNALS, "avg_wer") if any(name not in row for row in rows)]:
        parser.error(f"{args.table} has rows without {', '.join(missing)}")
    if len(rows[: args.train]) < 4:
        parser.error("at least 4 rows are needed, so that the better half has 2")
    if args.train:
        print_changes([trained(row["config"]) for row in rows[: args.train]])
    else:
        print_correlations(rows)
        print_changes(rows)


if __name__ == "__main__":
    main()
