"""Several searches side by side, what a warm start learns, and a `Result` in a notebook."""

import json
import re

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import feed, write_project
from tuner.outcome.summary import summarize
from tuner.views.comparison import Row, side_by_side


def searched(folder, *values, choices=(1, 2, 3), **keys):
    """Run a grid in which the trials end at these values. The first is the baseline."""
    keys = {"config": {"x": choices[0]}, "space": {"x": {"choices": list(choices)}}, "asha": False} | keys
    folder.parent.mkdir(exist_ok=True)
    run, _, search = begin(folder, search={"sampler": "grid"}, **keys)
    for value in values:
        feed(search, [value + 3, value + 2, value + 1, value])
    return run, search


def test_status_has_a_row_for_each_search(tmp_path, cli):
    searched(tmp_path / "runs/better", 30, 20, 25)
    searched(tmp_path / "runs/kept", 10, 20)
    searched(tmp_path / "runs/new")
    (tmp_path / "runs/notes").mkdir()
    (tmp_path / "runs/torn").mkdir()
    (tmp_path / "runs/torn/run.json").write_text("{")

    better, kept, new, torn = json.loads(cli("status", "runs", "--json")[1])
    assert (better["run"], better["state"], better["params"]) == ("runs/better", "ended", {"x": 2})
    assert (better["baseline"], better["best"], better["gain"], better["trainings"]["total"]) == (30, 20, 10, 3)
    assert better["answer"] == cli("status", "runs/better")[1].splitlines()[1]
    assert (kept["state"], kept["best"], kept["gain"]) == ("interrupted", 10, 0)
    assert (new["best"], new["gain"]) == (None, None)
    assert torn["state"] is None
    assert "damaged" in torn["answer"]

    out = cli("status", "runs/better", "runs/kept", tmp_path / "runs/kept")[1]
    assert re.search(r"runs/better +ended .* x=2 +wer 20 +10 +3 ", out)
    assert out.count("interrupted ") == 1
    assert json.loads(cli("status", "runs/better", "--json")[1])["best"]["value"] == 20


def test_a_narrow_terminal_gets_two_lines_in_a_cell():
    row = Row("runs/a", "ended", "Keep it.", "wer", "min", 20, 20, {"x": 1}, 0, seconds=5)
    rows = [row, Row.unreadable("runs/b", "Torn.")]
    assert side_by_side(rows, 120).rows[0] == ["runs/a", "ended", "Keep it.", "x=1", "wer 20", "0", "", "5s"]
    assert side_by_side(rows, 60).rows == [
        ["runs/a\nended", "Keep it.\nx=1", "wer 20\n0", "\n5s"],
        ["runs/b\nunreadable", "Torn.\n", "\n", "\n"],
    ]


@pytest.mark.parametrize("paths", [["runs/notes"], ["runs/one", "runs/typo"]])
def test_status_refuses_what_is_no_search(tmp_path, cli, paths):
    searched(tmp_path / "runs/one")
    (tmp_path / "runs/notes").mkdir()
    code, _, error = cli("status", *paths)
    assert code == 2
    assert f"{paths[-1]} is not a run folder" in error


@pytest.mark.parametrize(
    ("sampler", "counted", "left_out", "best"),
    [
        ("auto", 3, "1 not ended", "trial 0 of old, with wer 10 at x=1, which lies outside this space"),
        ("tpe", 2, "1 outside this space, where the tpe sampler cannot look", "trial 2 of old, with wer 20 at x=3\n"),
        ("random", 0, "5 of no use to the random sampler", None),
    ],
)
def test_a_warm_start_says_what_it_learns(tmp_path, cli, sampler, counted, left_out, best):
    _, search = searched(tmp_path / "old", 10, 30, 20, choices=(1, 2, 3, 4, 5))
    stopped = search.next()
    search.report(stopped, {"wer": 1})
    search.stop(stopped, "someone")
    search.next()
    space = {"x": {"type": "float", "low": 2, "high": 9}}
    write_project(tmp_path, space=space, search={"warm_start": "old", "sampler": sampler})
    out = cli("run", "s.yaml", "--dry-run")[1]
    assert f"Warm start learns from {counted} of the 5 trials in old (left out: " in out
    assert left_out in out
    assert f"the best is {best}" in out if best else "the best is" not in out


def test_a_result_shows_itself_briefly_and_as_text(tmp_path):
    evil = "<script>alert(1)</script>"
    config = {"x": "a", "hub_token": "q7Zr2LmX9vTb4KpW8sYd"}
    run, _ = searched(tmp_path / "run", 30, 40, 20, choices=("a", "b", evil), config=config)
    result = run.usable_result(summarize(run))
    assert repr(result) == f"<Result of 3 trials for 3 trainings: trial 2 has wer 20 with x={evil}>"
    page = result._repr_html_()
    assert "<script>" not in page
    assert "<td>&lt;script&gt;alert(1)&lt;/script&gt;</td><td>winner</td>" in page
    assert re.findall(r"<tr><td>(\d)", page) == ["2", "0", "1"]
    assert config["hub_token"] not in page
    empty = summarize(searched(tmp_path / "empty")[0])
    assert repr(empty) == "<Result of 0 trials for 0 trainings: no winner>"
    assert "<td>" not in empty._repr_html_()
