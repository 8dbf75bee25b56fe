import csv
import html
import io
import re

import pytest

from tests.helpers.folders import begin
from tests.helpers.reports import NASTY, page_of
from tests.helpers.searches import ROOT, X, drive, feed
from tuner.lock import locked
from tuner.record.folder import RunFolder
from tuner.views import page
from tuner.views.leaderboard import trials_csv
from tuner.views.status import Status


def advice_of(run):
    return " ".join(re.findall("<li>(.*?)</li>", html.unescape(page_of(run).partition("<script>")[0])))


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
        feed(search, [9 + x, 8, 7, 2 - x], trial, perplexity=[2 + x] * 4, clipped_share=[0] * 4)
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
