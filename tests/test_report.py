import csv
import html
import io
import json
import math
import os
import re
import subprocess

import pytest

from tests.browser import browser_path
from tests.conftest import X, drive, feed
from tests.namespace import loopback_only
from tests.test_resume import begin
from tuner.lock import locked
from tuner.search.outcome import summarize
from tuner.views.leaderboard import trials_csv
from tuner.views.report import write_report

NASTY = ["</script><script>console.error('ran')</script>", "[red]x[/blue]", "=1+1", "\x1b[2J"]


def page_of(run):
    return write_report(run, summarize(run)).read_text()


def advice_of(run):
    return " ".join(re.findall("<li>(.*?)</li>", html.unescape(page_of(run).partition("<script>")[0])))


@pytest.fixture
def nasty(tmp_path):
    run, _, search = begin(
        tmp_path, space=X | {"<b>": {"choices": NASTY}}, config={"x": 0.5, "<b>": NASTY[0]}, confirm={"top": 1}
    )
    while trial := search.next():
        if trial.number == 3:
            search.fail(trial, NASTY[0])
        else:
            values = [math.nan if trial.number == 4 else trial.params["x"] + 9 / epoch for epoch in range(1, 5)]
            feed(search, values, trial, perplexity=[math.inf, 3, 2, 2], learning_rate=[4, 3, 2, 1])
    return run


def test_the_page_draws_its_plots_in_a_browser_without_errors_or_requests(nasty, tmp_path):
    browser = browser_path()
    # The probe sorts the table, and leaves what it saw where --dump-dom shows it.
    probe = """<script>const button = document.querySelector("#trials button"); button.click(); button.click();
        document.title = JSON.stringify([document.querySelectorAll(".plot .trace").length > 0,
        document.querySelectorAll(".js-plotly-plot").length, document.querySelector("#trials td").dataset.order,
        performance.getEntriesByType("resource").length]); console.log("probed")</script>"""
    (page := tmp_path / "probed.html").write_text(page_of(nasty) + probe)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--enable-logging=stderr", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    done = subprocess.run(
        [*loopback_only(), browser, *flags, page.as_uri()], capture_output=True, text=True, timeout=120
    )
    assert json.loads(re.search("<title>(.*?)</title>", done.stdout)[1]) == [True, 8, "19", 0]
    # The page's policy forbids every request, and one that was tried would be logged here.
    assert re.findall(r'CONSOLE.*?\] "(.*)", source: (?!chrome)', done.stderr) == ["probed"]


def test_users_text_stays_text(nasty, cli, tmp_path):
    assert NASTY[0] not in page_of(nasty)
    assert {row["<b>"] for row in csv.DictReader(io.StringIO(trials_csv(nasty)))} == {*NASTY[:2], "'=1+1", NASTY[3]}
    out = cli("status", tmp_path)[1]
    assert (NASTY[1] in out, "\x1b" in out) == (True, False)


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
