import json
import math
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.methods import METHODS
from benchmarks.price import ours
from benchmarks.price.peers import PEERS, shares_by_budget
from benchmarks.price.table import TABLES, cases_of, tasks_in
from benchmarks.replay import replay
from benchmarks.table import Table, simulate
from tests.helpers.searches import ROOT

RAY_AND_OPTUNA = ["stock Ray", "tuned Ray", "Optuna TPE + Hyperband", "Optuna GP", "random"]
MULTI30K = Table(ROOT / "benchmarks/tables/multi30k.jsonl")


def test_the_replay_runs_on_the_committed_table(tmp_path):
    words = ["-m", "benchmarks.replay", "benchmarks/tables/multi30k.jsonl", "--seeds", "2", "--json"]
    words += ["--methods", ",".join(["tuner", "tuner, no checkpoints", *RAY_AND_OPTUNA])]
    out = subprocess.check_output([sys.executable, *words, "--plot", tmp_path / "plot.png"], cwd=ROOT)
    table = json.loads(out)["tables"]["multi30k"]
    assert list(table["methods"]) == ["tuner", "tuner, no checkpoints", *RAY_AND_OPTUNA]
    typical = np.median([min(row["perplexity"]) for row in MULTI30K.rows])
    for figures in table["methods"].values():
        assert figures["after_20"]["mean"] < typical
    assert (tmp_path / "plot.png").exists()
    costs = [simulate(MULTI30K, METHODS["tuner"](MULTI30K, seed)).seen for seed in (0, 1)]
    assert table["methods"]["tuner"]["after_10"]["mean"] == pytest.approx((costs[0][119] + costs[1][119]) / 2)


def test_the_search_is_ahead_of_stock_ray_and_of_chance_by_two_standard_errors():
    mine, *peers = (replay(MULTI30K, name, seeds=10)[0, :, -1] for name in ("tuner", "stock Ray", "random"))
    for theirs in peers:
        assert theirs.mean() - mine.mean() > 2 * math.sqrt((theirs.var(ddof=1) + mine.var(ddof=1)) / 10)


def test_three_trainings_find_more_than_optuna_and_the_figures_are_json():
    words = ["-m", "benchmarks.small_budget", "benchmarks/tables/g2p.jsonl", "--seeds", "6", "--json"]
    shares = json.loads(subprocess.check_output([sys.executable, *words], cwd=ROOT))["tables"]["g2p"]
    assert list(shares) == ["tuner", "by hand", "Optuna TPE + Hyperband", "random"]
    assert all(list(by_budget) == ["3", "5", "10"] for by_budget in shares.values())
    assert 1 >= shares["tuner"]["3"] > shares["Optuna TPE + Hyperband"]["3"] >= 0


def test_auto_finds_more_of_the_gain_than_optuna_does_for_the_same_price():
    task = next(task for task in tasks_in(TABLES) if task.name == "shakespeare-short")
    cases = [case for case in cases_of(task) if case.has_a_gain]
    found = [ours.search(case) for case in cases]
    theirs = [shares_by_budget(case, PEERS["Optuna"], 0, [2.8]) for case in cases]

    assert np.mean([one.spent for one in found]) < 2.8
    shares = [case.share_of_the_gain(one.rate) for case, one in zip(cases, found, strict=True)]
    assert np.mean(shares) > np.mean(theirs, axis=0).max()
