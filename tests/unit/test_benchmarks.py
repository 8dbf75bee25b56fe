import json

import numpy as np
import pytest

from benchmarks.methods import METHODS
from benchmarks.replay import summarize
from benchmarks.table import Job, Table, simulate


def test_the_simulator_follows_the_protocol(tmp_path):
    rows = [({"a": 1, "b": 1}, [9, 8, 7]), ({"a": 1, "b": 5}, [6, 2]), ({"a": 3, "b": 1}, [5, 4, 3])]
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps({"config": c, "wer": w}) + "\n" for c, w in rows))
    table = Table(path)
    assert table.best == 2
    assert table.curve(table.nearest_row({"a": 1, "b": 1})) == [{"wer": 6}, {"wer": 2}]  # a hole
    assert table.nearest_row({"a": 1, "b": 1}, used={1}) == 2
    assert table.nearest_row({"a": 0, "b": 1}, used={1}) == 1  # no hole
    costs = simulate(table, METHODS["tuner, no pruning"](table, 0)).seen
    assert len(costs) == 60
    assert costs[3] == 5
    assert costs[7] == 2
    assert costs[-1] == 2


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
    assert simulate(Table(path), OneTrial()).seen[:5].tolist() == [9, 8, 8, 7, 7]
    assert OneTrial.epochs == [1, 2, 2, 3]


def test_the_figures_of_a_replay(tmp_path):
    (path := tmp_path / "t.jsonl").write_text(json.dumps({"config": {"a": 1}, "wer": [1]}))
    runs = {"stock Ray": np.array([[9] * 19 + [5], [9] * 19 + [3]]), "ours": np.array([[9] * 6 + [4] * 14] * 2)}
    figures = summarize(Table(path), runs)["methods"]
    assert figures["stock Ray"]["after_20"] == {"mean": 4, "standard_error": pytest.approx(1)}
    assert figures["stock Ray"]["after_10"]["mean"] == 9
    assert figures["ours"]["epochs_to_reach_stock"] == 7


def test_what_is_handed_back_is_the_best_finished_trial_at_its_whole_runs_value(tmp_path):
    class StopsTheSecond:
        jobs = [Job("first", {"a": 0}), Job("second", {"a": 1})]

        def ask(self):
            return self.jobs.pop(0) if self.jobs else None

        def report(self, trial, epoch, report, is_last):
            return trial == "first"

    rows = [{"config": {"a": 1}, "wer": [9, 8, 7]}, {"config": {"a": 2}, "wer": [5, 4, 3]}]
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    costs = simulate(Table(path), StopsTheSecond(), trainings=2, workers=1)
    assert costs.seen.tolist() == [9, 8, 7, 5, 5, 5]
    assert costs.handed_back.tolist() == [7] * 6
