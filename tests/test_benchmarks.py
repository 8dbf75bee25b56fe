import json
import math
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.methods import METHODS
from benchmarks.replay import replay, summarize
from benchmarks.table import Job, Table, simulate
from tests.conftest import ROOT

RAY_AND_OPTUNA = ["stock Ray", "tuned Ray", "Optuna TPE + Hyperband", "Optuna GP", "random"]
MULTI30K = Table(ROOT / "benchmarks/tables/multi30k.jsonl")


def test_the_simulator_follows_the_protocol(tmp_path):
    rows = [({"a": 1, "b": 1}, [9, 8, 7]), ({"a": 1, "b": 5}, [6, 2]), ({"a": 3, "b": 1}, [5, 4, 3])]
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps({"config": c, "wer": w}) + "\n" for c, w in rows))
    table = Table(path)
    assert (table.best, table.curve({"a": 1, "b": 1})) == (2, [{"wer": 6}, {"wer": 2}])  # a hole
    costs = simulate(table, METHODS["tuner, no pruning"](table, 0))
    assert (len(costs), costs[3], costs[7], costs[-1]) == (60, 5, 2, 2)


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
    costs = [simulate(MULTI30K, METHODS["tuner"](MULTI30K, seed)) for seed in (0, 1)]
    assert table["methods"]["tuner"]["after_10"]["mean"] == pytest.approx((costs[0][119] + costs[1][119]) / 2)


def test_a_promoted_trial_goes_on_from_its_checkpoint_and_pays_for_what_it_trains_again(tmp_path):
    class OneTrial:
        """It is paused after two epochs, and has a checkpoint of the first."""

        jobs = [Job("only", {"a": 0}), Job("only", {"a": 0}, epochs_done=1)]
        epochs = []

        def ask(self):
            return self.jobs.pop(0) if self.jobs and len(self.epochs) == 4 - 2 * len(self.jobs) else None

        def report(self, trial, epoch, report, is_last):
            self.epochs.append(epoch)
            return len(self.epochs) != 2

    (path := tmp_path / "t.jsonl").write_text(json.dumps({"config": {"a": 1}, "wer": [9, 8, 7]}))
    assert simulate(Table(path), OneTrial())[:5].tolist() == [9, 8, 8, 7, 7]
    assert OneTrial.epochs == [1, 2, 2, 3]


def test_the_figures_of_a_replay(tmp_path):
    (path := tmp_path / "t.jsonl").write_text(json.dumps({"config": {"a": 1}, "wer": [1]}))
    runs = {"stock Ray": np.array([[9] * 19 + [5], [9] * 19 + [3]]), "ours": np.array([[9] * 6 + [4] * 14] * 2)}
    figures = summarize(Table(path), runs)["methods"]
    assert figures["stock Ray"]["after_20"] == {"mean": 4, "standard_error": pytest.approx(1)}
    assert (figures["stock Ray"]["after_10"]["mean"], figures["ours"]["epochs_to_reach_stock"]) == (9, 7)


def test_the_search_is_ahead_of_stock_ray_and_of_chance_by_two_standard_errors():
    ours, *peers = (replay(MULTI30K, name, seeds=10)[:, -1] for name in ("tuner", "stock Ray", "random"))
    for theirs in peers:
        assert theirs.mean() - ours.mean() > 2 * math.sqrt((theirs.var(ddof=1) + ours.var(ddof=1)) / 10)
