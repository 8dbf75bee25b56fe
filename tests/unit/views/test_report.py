import csv
import html
import io
import json
import re

import pytest

from tests.helpers.folders import begin
from tests.helpers.rates import RateSearch
from tests.helpers.reports import NASTY, page_of
from tests.helpers.searches import ROOT, X, drive, feed
from tuner.lock import locked
from tuner.record.events import Started, TrialId
from tuner.record.folder import RunFolder
from tuner.views import page
from tuner.views.leaderboard import never_varied, trials_csv
from tuner.views.plots.over_time import best_so_far
from tuner.views.status import Status


def advice_of(run):
    advice = page_of(run).partition("<script>")[0].partition("For another search")[2]
    return " ".join(re.findall("<li>(.*?)</li>", html.unescape(advice)))


def test_users_text_stays_text(nasty, cli, tmp_path):
    assert NASTY[0] not in page_of(nasty)
    assert {row["<b>"] for row in csv.DictReader(io.StringIO(trials_csv(nasty)))} == {*NASTY[:2], "'=1+1", NASTY[3]}
    out = cli("status", tmp_path)[1]
    assert NASTY[1] in out
    assert "\x1b" not in out


def test_status_shows_a_live_search_without_touching_it(cli, tmp_path):
    search = begin(tmp_path)[2]
    search.report(search.next(), {"wer": 12.5})
    with (tmp_path / "events.jsonl").open("a") as file:
        file.write('{"half')
    before = (tmp_path / "events.jsonl").read_bytes()
    with locked(tmp_path):
        assert re.search(r"live\n[^$]*0 +running +1 +12.5", cli("status", tmp_path)[1])
    assert "cut off" in cli("status", tmp_path)[1]
    assert (tmp_path / "events.jsonl").read_bytes() == before


def test_pages_without_a_result(tmp_path):
    run, _, search = begin(tmp_path)
    assert "No trial has ended with a result yet" in page_of(run)
    search.fail(search.next(), "KeyError: 'x'")
    assert "No trial gave a result" in page_of(run)
    assert "logs/trial_0000.log" in advice_of(run)


def test_advice_follows_the_data(tmp_path):
    keys = {"space": X | {"idle": X["x"]}, "asha": False, "search": {"sampler": "random", "trials": 60}}
    run, _, search = begin(tmp_path / "troubled", **keys)
    while trial := search.next():
        x = trial.params["x"]
        feed(search, [9 + x, 8, 7, 2 - x], trial, perplexity=[6, 5, 4, 2 + x], clipped_share=[0] * 4)
    advice = advice_of(run)
    for words in (
        "best x, ",
        "top edge",
        "idle made no difference",
        "never active",
        "still improving",
        "disagree",
        "first rung",
    ):
        assert words in advice
    assert "best idle" not in advice

    run, _, search = begin(tmp_path / "sound", **keys)
    drive(
        search, lambda t: [(t.params["x"] - 0.5) ** 2 + (t.params["idle"] - 0.5) ** 2 + more for more in (3, 2, 1, 2)]
    )
    assert advice_of(run) == ""


def test_the_means_of_confirmation_differ_by_the_gain_that_is_stated():
    run = RunFolder.read(ROOT / "tests/format_3/run")
    status = Status.of(run, is_live=False)
    baseline, challenger = map(float, re.findall("<b>(.*?)</b>", page.parts(run, status)["seeds"]))
    assert baseline - challenger == pytest.approx(status.result.confirmation.gain)


def figures_of(run):
    return json.loads(re.search(r"const { figures, rows, columns } = (.*);", page_of(run))[1])["figures"]


def test_a_key_that_was_never_varied_is_said_to_be_and_has_no_importance(tmp_path):
    space = dict.fromkeys(("x", "y", "fixed"), X["x"])
    enqueue = [{"x": n / 10, "y": n % 3 / 3, "fixed": 0.5} for n in range(10)]
    run, _, search = begin(tmp_path, space=space, asha=False, search={"trials": 10, "enqueue": enqueue})
    drive(search, lambda trial: [1 + trial.params["x"] + trial.params["y"] / 2] * 4)

    (importance,) = (figure for figure in figures_of(run) if figure["title"] == "Parameter importance")
    assert importance["data"][0]["y"] == ["x", "y"]
    assert "Only one value was tried of fixed." in advice_of(run)


def test_the_first_picture_is_the_loss_by_the_rate_with_pilots_past_runs_and_whole_runs(tmp_path):
    search = RateSearch(tmp_path, search={"trainings": "auto", "past_runs": [{"params": {"lr": 1e-4}, "value": 9.0}]})
    result = search.finish()

    first = figures_of(search.run)[0]
    traces = {trace["name"]: trace for trace in first["data"]}
    assert first["title"] == "Best dev loss by lr"
    assert traces["pilots"]["x"] == sorted(pilot.params["lr"] for pilot in result.pilots if pilot.seed is None)
    assert (traces["past runs"]["x"], traces["past runs"]["y"]) == ([1e-4], [9.0])
    assert result.best.params["lr"] in traces["whole runs"]["x"]


def test_every_column_of_scores_has_its_values(tmp_path):
    run, _, search = begin(tmp_path, search={"trials": 1})
    trial = feed(search, [40, 30, 20, 10], eval_loss=[4, 3, 2, 1.5])

    scores = page.row_of(run, trial)["scores"]
    shown = {name: scores[name]["shown"] for name in page.columns(run, Status.of(run, False))["metrics"]}
    assert shown == {"wer": "10", "eval_loss": "1.5"}


def test_a_past_run_adds_nothing_to_the_epochs_trained(tmp_path):
    search = RateSearch(tmp_path, search={"past_runs": [{"params": {"lr": 1e-4}, "value": 9.0}]})
    result = search.finish()

    line = best_so_far(search.run)["data"][0]
    assert (line["x"][0], line["y"][0]) == (0, 9.0)
    assert (line["x"][-1], line["y"][-1]) == (result.epochs_trained, result.best.value)


def test_a_whole_number_and_its_float_are_one_value(tmp_path):
    space = dict.fromkeys(("x", "clip"), X["x"])
    run, _, _ = begin(tmp_path, space=space)
    for number, params in enumerate([{"x": 0.1, "clip": 1}, {"x": 0.2, "clip": 1.0}]):
        run.record.add(Started(TrialId(number), params))
    assert never_varied(run) == ["clip"]
