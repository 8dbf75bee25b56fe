import json
import subprocess
import sys

from benchmarks.methods import METHODS
from benchmarks.table import Table, simulate
from tests.conftest import ROOT


def test_the_simulator_follows_the_protocol(tmp_path):
    rows = [({"a": 1, "b": 1}, [9, 8, 7]), ({"a": 1, "b": 5}, [6, 2]), ({"a": 3, "b": 1}, [5, 4, 3])]
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps({"config": c, "wer": w}) + "\n" for c, w in rows))
    table = Table(path)
    assert (table.best, table.curve({"a": 1, "b": 1})) == (2, [{"wer": 6}, {"wer": 2}])  # a hole
    costs = simulate(table, METHODS["tuner, no pruning"](table, 0))
    assert (len(costs), costs[3], costs[7], costs[-1]) == (60, 5, 2, 2)


def test_the_replay_runs_on_the_committed_table(tmp_path):
    words = ["-m", "benchmarks.replay", "benchmarks/tables/multi30k.jsonl", "--seeds", "2", "--json"]
    out = subprocess.check_output([sys.executable, *words, "--plot", tmp_path / "plot.png"], cwd=ROOT)
    table = json.loads(out)["tables"]["multi30k"]
    assert len(table["methods"]) >= 6
    for figures in table["methods"].values():
        assert table["best"] <= figures["after_20"]["mean"] <= figures["after_10"]["mean"]
    assert (tmp_path / "plot.png").exists()
