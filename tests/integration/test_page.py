"""The live page is tested in a real browser, against a real search."""

import contextlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from tests.helpers.browser import browser_path, open_page
from tests.helpers.folders import begin
from tests.helpers.processes import wait_for
from tests.helpers.reports import NASTY, SPACE
from tests.helpers.searches import feed, run_tuner, summary_of, write_project
from tuner.lock import locked
from tuner.record.heartbeat import Heartbeat
from tuner.views.live.process import served_beside

expect.set_options(timeout=90_000)
FUNCTION = """
    def train(config):
        print("settings:", config["<b>"], flush=True)
        Path(f"pid-{config['x']}").write_text(str(os.getpid()))
        for epoch in range(1, 5):
            while epoch == 3 and config["x"] != 0.5 and not Path("go").exists():
                time.sleep(0.1)
            tuner.report(wer=config["x"] + 9 / epoch, perplexity=2 + 1 / epoch, learning_rate=1e-3 / epoch)
"""


@contextlib.contextmanager
def started(folder, *words):
    """A tuner command in the background, with the link that it prints."""
    out = folder / f"out-{time.monotonic_ns()}"
    with out.open("w") as file:
        process = subprocess.Popen([sys.executable, "-m", "tuner", *words], cwd=folder, stdout=file, stderr=file)
    try:
        yield process, wait_for(lambda: re.search(r"Live page: (\S+)\n", out.read_text()))[1], out
    finally:
        process.kill()
        process.wait()


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def submit(page, button, fields=()):
    page.click(button)
    for name, text in dict(fields).items():
        page.fill(f'[name="{name}"]', text)
    page.click("#submit")


def test_a_search_is_watched_and_steered_in_a_browser(tmp_path):
    path = browser_path()
    keys = {"config": {"x": 0.5, "<b>": NASTY[0]}, "search": {"trials": 3, "concurrency": 1}, "asha": False}
    write_project(tmp_path, FUNCTION, space=SPACE, **keys)
    run = tmp_path / "runs/s"
    with open_page(path) as page:
        errors, addresses = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
        page.on("request", lambda request: addresses.append(request.url))

        with started(tmp_path, "run", "s.yaml") as (driver, link, out):
            assert page.goto(link + "x").status == 403
            assert "token is missing or wrong" in page.content()
            page.goto(link)
            expect(page.locator("#trial_0001")).to_contain_text(re.compile(r"running\s*2"))
            expect(page.locator("#time-left")).to_contain_text("left")
            expect(page.locator("#best")).to_contain_text(NASTY[0])
            for title in ("wer of every", "perplexity of every", "learning rate of every"):
                expect(page.locator("figure", has_text=title).locator(".scatterlayer .trace").first).to_be_attached()
            assert re.search(r"about (\d+m )?\d+s left", out.read_text())
            rays_logs = next(
                Path(file.path).parent
                for child in psutil.Process(driver.pid).children()
                for file in child.open_files()
                if "/logs/" in file.path
            )
            wait_for(
                lambda: re.search(
                    rf"Press Refresh.*\n.*left\n.*{re.escape(link)}[^$]*\nLEADER \| baseline \| trial 0",
                    (rays_logs / "tuner/trials.txt").read_text(),
                )
            )

            page.click("#trial_0000 .log")
            expect(page.locator("#log")).to_contain_text(f"settings: {NASTY[0]}")
            page.click("#close-log")
            submit(page, "#change-range", {"space.x.low": "5"})
            expect(page.locator("#refusal")).to_contain_text("low (5) is above high (1)")
            page.click("#cancel")
            submit(page, "#change-range", {"space.x.low": "2", "space.x.high": "3"})
            expect(page.locator("#reply")).to_contain_text("x is float from 2 to 3")
            submit(page, "#change-budget", {"search.trials": "9"})
            expect(page.locator("#tally")).to_contain_text("2 of 9 trials")
            submit(page, "#trial_0000 .copy", {"x": "2.5e-1"})
            expect(page.locator("#reply")).to_contain_text("Added x=0.25")

            submit(page, "#trial_0000 .copy", {"x": "2.5e-1"})
            expect(page.locator("#refusal")).to_contain_text("waiting to start")
            page.click("#cancel")
            expect(page.locator("#waiting_0")).to_contain_text("0.25")

            page.context.set_offline(True)
            expect(page.locator("#alarm")).to_contain_text("lost its server")
            page.context.set_offline(False)
            expect(page.locator("#state")).to_have_text("live")

            stuck = next(file for file in tmp_path.glob("pid-*") if file.name != "pid-0.5")
            worker = psutil.Process(int(stuck.read_text()))
            submit(page, "#trial_0001 .stop")
            expect(page.locator("#trial_0001")).to_contain_text(re.compile(r"pruned.*stopped by \S+ \(live page\)"))
            wait_for(lambda: is_gone(worker))
            expect(page.locator("#trial_0002")).to_contain_text(re.compile(r"running\s*2.*0.25.*added"))

            page.set_viewport_size({"width": 360, "height": 700})
            wait_for(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)
            server = next(child for child in psutil.Process(driver.pid).children() if "beside" in str(child.cmdline()))
            driver.kill()
            expect(page.locator("h1")).to_contain_text("The search was interrupted")
            expect(page.locator("#finish")).to_be_disabled()
            page.goto("about:blank")
            wait_for(lambda: is_gone(server))

        with started(tmp_path, "serve", "runs/s") as (_, link, _):
            page.goto(link)
            expect(page.locator("#trial_0002")).to_contain_text("cut off")
            expect(page.locator("#steps")).to_contain_text(f"run {tmp_path}/s.yaml --out {run}")
            with started(tmp_path, "run", "s.yaml") as (driver, _, out):
                next(
                    child for child in psutil.Process(driver.pid).children() if "beside" in str(child.cmdline())
                ).kill()
                expect(page.locator("#trial_0002")).to_contain_text(re.compile(r"running\s*2"))
                run_tuner("stop", run, 2, cwd=tmp_path)
                expect(page.locator("#trial_0003")).to_contain_text(re.compile(r"running\s*2"))
                submit(page, "#finish")
                expect(page.locator("#state")).to_have_text("finishing")
                (tmp_path / "go").touch()
                assert driver.wait(120) == 0, out.read_text()
            expect(page.locator("#state")).to_have_text("ended")
            expect(page.locator("#history p")).to_have_count(6)

    assert errors == []
    assert all(address.startswith("http://127.0.0.1:") for address in addresses)
    trials = summary_of(run)["trials"]
    assert [trial["state"] for trial in trials] == ["completed", "pruned", "pruned", "completed"]
    assert 2 <= trials[3]["params"]["x"] <= 3
    assert '"lost"' not in (run / "events.jsonl").read_text()


@pytest.mark.slow
def test_a_page_in_the_background_keeps_the_answer_when_its_server_ends_with_the_search(tmp_path):
    keys = {"config": {"x": 0.9, "<b>": NASTY[0]}, "search": {"trials": 2, "concurrency": 1, "enqueue": [{"x": 0.5}]}}
    write_project(tmp_path, FUNCTION, space=SPACE, asha=False, **keys)
    run = tmp_path / "runs/s"
    with open_page(browser_path()) as page, started(tmp_path, "run", "s.yaml") as (driver, link, out):
        page.goto(link)
        expect(page.locator("h1")).to_have_text("Your own config leads so far.")
        page.click("#trial_0000 .stop")
        expect(page.locator("#form-help")).to_contain_text("nothing to be compared with")
        page.click("#cancel")
        page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
        (tmp_path / "go").touch()
        assert driver.wait(120) == 0, out.read_text()

        expect(page.locator("h1")).to_contain_text("if fresh seeds confirm it.")
        expect(page.locator("#details")).to_contain_text(f"export {run} --to yaml")
        expect(page.locator("#files")).to_contain_text(f"{run}/best_config.yaml")
        expect(page.locator("#gain")).to_contain_text("+0.4")
        expect(page.locator(".legend").first).to_contain_text("best")
        expect(page.locator("#trials .leader")).to_have_id("trial_0001")
        expect(page.locator("#alarm")).to_be_hidden()
        on_the_live_page = page.inner_text("#answer")
        page.goto((run / "report.html").as_uri())
        assert page.inner_text("#answer") == on_the_live_page
        assert all(line in out.read_text() for line in page.locator("#answer > :is(h1, p)").all_inner_texts())


def test_waiting_requests_show_in_the_forms_and_a_silent_driver_is_not_called_live(tmp_path):
    run, _, search = begin(tmp_path / "run", search={"trials": 120})
    feed(search, [3, 2, 1, 1])
    with open_page(browser_path()) as page, served_beside(run.path, print) as link:
        page.goto(link)
        submit(page, "#change-budget", {"search.trials": "130"})
        expect(page.locator("#history")).to_contain_text("search.trials=130")
        page.click("#change-budget")
        expect(page.locator('[name="search.trials"]')).to_have_value("130")
        expect(page.locator("#fields")).to_contain_text("Until then it is 120")
        page.fill('[name="search.trials"]', "120")
        page.click("#submit")
        expect(page.locator("#reply")).to_contain_text("Now search.trials is 120")
        expect(page.locator("#reply")).to_be_in_viewport()
        reply, button = (page.locator(part).bounding_box() for part in ("#reply", "#change-budget"))
        assert reply["y"] + reply["height"] <= button["y"]

        with locked(run.path), Heartbeat(run.path) as heartbeat:
            expect(page.locator("#state")).to_have_text("starting")
            expect(page.locator("#reply")).to_be_empty()
            os.utime(run.path / ".heartbeat", (0, time.time() - 90))
            expect(page.locator("#alarm")).to_contain_text("Ray has not started in 1m")
            heartbeat.beat("searching")
            expect(page.locator("#state")).to_have_text("live")
            os.utime(run.path / ".heartbeat", (0, time.time() - 90))
            expect(page.locator("#state")).to_have_text("not responding")


@pytest.mark.slow
def test_the_link_of_a_search_goes_on_through_a_kill_a_resume_and_the_ending(tmp_path):
    keys = {"config": {"x": 0.9, "<b>": NASTY[0]}, "search": {"trials": 1}}
    write_project(tmp_path, FUNCTION, space=SPACE, **keys)
    with open_page(browser_path()) as page:
        with started(tmp_path, "run", "s.yaml") as (driver, link, _):
            page.goto(link)
            expect(page.locator("#trial_0000")).to_contain_text(re.compile(r"running\s*2"))
            server = next(child for child in psutil.Process(driver.pid).children() if "beside" in str(child.cmdline()))
        expect(page.locator("#state")).to_have_text("interrupted")

        with started(tmp_path, "run", "s.yaml") as (driver, _, out):
            expect(page.locator("#state")).to_have_text("live")
            (tmp_path / "go").touch()
            assert driver.wait(120) == 0, out.read_text()
        expect(page.locator("h1")).to_have_text("Keep your config.")
        wait_for(lambda: is_gone(server))
        expect(page.locator("#alarm")).to_be_hidden()


def test_a_log_is_shown_as_a_terminal_would_show_it(tmp_path):
    run, _, search = begin(tmp_path / "run")
    log = run.log(feed(search, [3, 2, 1, 1]))
    log.parent.mkdir(exist_ok=True)
    log.write_bytes(b"\x1b[31mred\x1b[0m\r\n\r 10%\r 20%")
    with open_page(browser_path()) as page, served_beside(run.path, print) as link:
        page.goto(link)
        page.click("#trial_0000 .log")
        wait_for(lambda: page.text_content("#log") == "red\n 20%")
        with log.open("ab") as file:
            file.write(b"\r100%\ndone\n")
        wait_for(lambda: page.text_content("#log") == "red\n100%\ndone\n")
