import json
import os
import re
import subprocess

from tests.helpers.browser import browser_path, open_page
from tests.helpers.folders import begin
from tests.helpers.namespace import loopback_only
from tests.helpers.reports import NASTY, page_of
from tests.helpers.searches import feed


def test_the_page_draws_its_plots_in_a_browser_without_errors_or_requests(nasty, tmp_path):
    browser = browser_path()
    # The probe sorts the table, and leaves what it saw where --dump-dom shows it.
    probe = """<script>const button = document.querySelector("#trials button"); button.click(); button.click();
        document.title = JSON.stringify([document.querySelectorAll(".plot .trace").length > 0,
        document.querySelectorAll(".js-plotly-plot").length, document.querySelector("#trials td").textContent,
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


def test_the_table_filters_and_shows_its_scores_and_notes_at_any_width(nasty):
    page_of(nasty)
    with open_page(browser_path()) as page:
        page.goto((nasty.path / "report.html").as_uri())
        assert page.locator("#trials tbody").first.get_attribute("class").split() == ["leader", "ended"]
        assert page.locator("#trials th").all_inner_texts()[:3] == ["trial", "wer", "perplexity"]
        page.select_option("#filter", "failed")
        assert page.locator("#trials .note").all_inner_texts() == [NASTY[0]]
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            for part in ("#trials th:nth-child(3)", "#trials .note", "#best td:last-child"):
                box = page.locator(part).last.bounding_box()
                assert 0 <= box["x"] <= box["x"] + box["width"] <= width


def test_a_trial_of_one_epoch_has_a_mark_beside_the_lines_of_the_others(tmp_path):
    run, _, search = begin(tmp_path, asha=False)
    feed(search, [4, 3, 2, 2])
    for epochs in (1, 1, 2):
        trial = search.next()
        for _ in range(epochs):
            search.report(trial, {"wer": 9})
        search.stop(trial, "me")
    page_of(run)
    with open_page(browser_path()) as page:
        page.goto((run.path / "report.html").as_uri())
        plot = page.locator("figure", has_text="wer of every trial").locator(".scatterlayer")
        assert plot.locator(".point").count() == 2


def test_the_table_agrees_with_its_filters_after_back_and_keeps_the_number_in_view(nasty):
    page_of(nasty)
    with open_page(browser_path()) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((nasty.path / "report.html").as_uri())
        page.locator("#trials th button").first.click()
        page.select_option("#filter", "waiting")
        assert page.is_visible("#no-match")

        page.goto("about:blank")
        page.go_back()
        assert (page.input_value("#filter") == "waiting") == (page.locator("#trials tbody").count() == 0)
        page.select_option("#filter", "")
        assert errors == []

        page.set_viewport_size({"width": 375, "height": 800})
        page.evaluate("document.querySelector('.tall').scrollLeft = 1000")
        assert page.locator("#trials td").first.bounding_box()["x"] >= 0
