"""What a gain costs: replay `trainings: auto` and its peers on tables of pilots and whole runs. Starts no Ray."""

import argparse
import functools
import importlib.util
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import optuna

from benchmarks.price import ours
from benchmarks.price.peers import PEERS, shares_by_budget
from benchmarks.price.table import TABLES, cases_of, tasks_in

BUDGETS = np.arange(2, 12.01, 0.25)
_SHOWN = (2, 3, 4, 6, 8, 12)
_PLAIN_GAIN = 5  # deviations between seeds
_DRAWS = 3  # of the noise of seeds that were not recorded
_search = functools.cache(ours.search)


def replay(cases, **options):
    """Return the mean share of the gain, the mean spend, and how often the verdict is `better`."""
    found = [(case, _search(case, draw=draw, **options)) for case in cases for draw in range(_DRAWS)]
    shares = [case.share_of_the_gain(one.rate, one.epochs) if case.has_a_gain else np.nan for case, one in found]
    return (
        np.mean(shares),
        np.mean([one.spent for _, one in found]),
        np.mean([one.verdict == "better" for _, one in found]),
    )


def show_tasks(tasks):
    print(f"{'':20}{'cases':>6}{'share':>7}{'spent':>7}{'past':>7}{'better':>8}{'right, past':>13}")
    for task in tasks:
        gains = [case for case in cases_of(task) if case.has_a_gain]
        share, spent, better = replay(gains) if gains else (np.nan,) * 3
        past = replay(gains, is_past=True)[1] if gains else np.nan
        right = replay([case for case in cases_of(task) if case.baseline == "right"], is_past=True)[1]
        print(f"{task.name:20}{len(gains):6}{share:7.2f}{spent:7.2f}{past:7.2f}{better:8.0%}{right:13.2f}")


def show_all(tasks, peers, seeds):
    cases = [case for task in tasks for case in cases_of(task)]
    gains = [case for case in cases if case.has_a_gain]
    share, spent, better = replay(gains)
    print(f"{len(gains)} cases with a gain: {share:.2f} of it for {spent:.2f} trainings, {better:.0%} called better")
    plain = [case for case in gains if case.possible_gain > _PLAIN_GAIN * case.task.deviation()]
    print("  the {} whose gain is plain: {:.2f} for {:.2f}, {:.0%} called better".format(len(plain), *replay(plain)))
    print("  with the baseline as a past run: {:.2f} for {:.2f}".format(*replay(gains, is_past=True)))
    print("  with no pilots: {:.2f} for {:.2f}".format(*replay(gains, has_pilots=False)))
    _, right, wrongly = replay([case for case in cases if case.baseline == "right"], is_past=True)
    print(f"A past baseline that is right: {right:.2f} trainings, and another is called better in {wrongly:.0%}")
    print(f"{'':12}" + "".join(f"{budget:6}" for budget in _SHOWN) + f"  to reach {share:.2f}")
    for name in peers:
        runs = [shares_by_budget(case, PEERS[name], seed, BUDGETS) for case in gains for seed in range(seeds)]
        shares = np.mean(runs, axis=0).max(0)  # the better of the two ways to end, for each budget
        reached = next((f"{budget:g}" for budget, one in zip(BUDGETS, shares, strict=True) if one >= share), "over 12")
        print(f"{name:12}" + "".join(f"{one:6.2f}" for one in shares[np.isin(BUDGETS, _SHOWN)]) + f"  {reached}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tables", type=Path, default=TABLES, help="a folder with tasks.yaml and a table for each task"
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seeds", type=int, default=3, help="of each peer, in each case")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if "PriorBand" in args.peers and importlib.util.find_spec("neps") is None:
        print("Left out: PriorBand needs `pip install neural-pipeline-search`.", file=sys.stderr)
        args.peers.remove("PriorBand")
    tasks = tasks_in(args.tables)
    for title, is_set_aside in (("Tasks that the defaults were chosen on", False), ("Tasks that were set aside", True)):
        if group := [task for task in tasks if task.is_set_aside == is_set_aside]:
            print(f"\n{title}")
            with warnings.catch_warnings(action="ignore"):
                show_tasks(group)
                show_all(group, args.peers, args.seeds)


if __name__ == "__main__":
    main()
