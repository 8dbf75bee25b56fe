"""How soon a request takes effect, how soon the live page is drawn, and what an open page costs a search."""

import argparse
import contextlib
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Browser, sync_playwright

from benchmarks.overhead import SPACE, fill_record
from tuner.record.folder import RunFolder
from tuner.space.load import load_space

FUNCTION = """
import os, pathlib, tuner

def train(config):
    pathlib.Path(f"pid-{config['a']}").write_text(str(os.getpid()))
    for epoch in range(1, 13):
        sum(number * number for number in range(config["work"]))
        tuner.report(wer=config["a"] + 1 / epoch, perplexity=2 + 1 / epoch, learning_rate=config["b"] / epoch)
"""


@contextlib.contextmanager
def project(work: int, earlier_trials: int, new_trials: int) -> Iterator[Path]:
    """Each epoch keeps a core busy for a fixed amount of work."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        space = {"train": "f.py:train", "metric": "wer", "max_epochs": 12, "asha": False, "space": SPACE}
        space |= {"config": {"work": work}, "search": {"trials": earlier_trials + new_trials}}
        (folder / "f.py").write_text(FUNCTION)
        (folder / "s.yaml").write_text(json.dumps(space))
        (folder / "runs/s").mkdir(parents=True)
        fill_record(RunFolder.begin(folder / "runs/s", load_space(folder / "s.yaml")).record, earlier_trials)
        yield folder


@contextlib.contextmanager
def started(folder: Path, *words: str) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    out = folder / "out"
    with out.open("w") as file:
        process = subprocess.Popen([sys.executable, "-m", "tuner", *words], cwd=folder, stdout=file)
    try:
        yield process, wait_for(lambda: re.search(r"Live page: (\S+)\n", out.read_text()))[1]
    finally:
        process.terminate()
        process.wait()


def wait_for(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 120
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)
    return found


def spread(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s, of {len(seconds)}"


def delays(earlier_trials: int, repeats: int) -> None:
    """From typing the command to its exit, and for a stop to the end of the trial's process. No epoch ever ends."""
    seconds: dict[str, list[float]] = {"set a budget": [], "set a range": [], "add": [], "stop": []}
    with project(10**12, earlier_trials, 999) as folder, started(folder, "run", "s.yaml"):

        def timed(kind: str, *words: str, until: Callable[[], bool] = lambda: True) -> None:
            began = time.monotonic()
            command = [sys.executable, "-m", "tuner", words[0], "runs/s", *words[1:]]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            wait_for(until)
            seconds[kind].append(time.monotonic() - began)

        for repeat in range(repeats):
            wait_for(lambda: len(list(folder.glob("pid-*"))) == 2 and all(p.read_text() for p in folder.glob("pid-*")))
            trial = next(trial for trial in RunFolder.read(folder / "runs/s").record.trials if not trial.has_ended)
            file = folder / f"pid-{trial.params['a']}"
            worker = psutil.Process(int(file.read_text()))
            timed("set a budget", "set", f"search.trials={earlier_trials + 1000 + repeat}")
            timed("set a range", "set", f"space.a.high={2 + repeat}")
            timed("add", "add", f"a=0.12{repeat}")
            file.unlink()
            timed("stop", "stop", str(trial.number), until=lambda worker=worker: not worker.is_running())
    for kind, times in seconds.items():
        print(f"{kind}, with {earlier_trials} trials on record: {spread(times)}", flush=True)


def first_drawing(browser: Browser, repeats: int) -> None:
    """From asking for the page, with nothing cached, to the last of its plots."""
    seconds = []
    with project(0, 2000, 0) as folder:
        for _ in range(repeats):
            with started(folder, "serve", "runs/s") as (_, link), browser.new_page() as page:
                page.goto(link)
                wait_for(lambda: page.evaluate("performance.getEntriesByName('drawn').length"))
                seconds.append(page.evaluate("performance.getEntriesByName('drawn')[0].startTime") / 1000)
    print(f"the page with 2000 trials, first drawn: {spread(seconds)}", flush=True)


def cpu_seconds_of_page() -> float:
    """Of the browser, which is among this process's descendants, and of the page's server."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if re.search("chromium|live.beside", " ".join(process.cmdline())):
                total += sum(process.cpu_times()[:2])
    return total


def one_search(browser: Browser | None, earlier_trials: int, work: int) -> tuple[float, float]:
    """Its seconds from the first new trial's start to the last one's end, and the page's share of the cores."""
    with project(work, earlier_trials, 8) as folder, started(folder, "run", "s.yaml") as (driver, link):
        with browser.new_page() if browser else contextlib.nullcontext() as page:
            if page:
                page.goto(link)
            wait_for(lambda: list(folder.glob("pid-*")))
            samples = []
            while driver.poll() is None:
                samples.append((time.monotonic(), cpu_seconds_of_page()))
                time.sleep(2)
            if page and not page.evaluate("performance.getEntriesByName('drawn').length"):
                raise RuntimeError("the page drew nothing")
        trials = RunFolder.read(folder / "runs/s").record.trials[earlier_trials:]
    seconds = max(trial.times[-1] for trial in trials) - min(trial.times[0] - trial.durations[0] for trial in trials)
    (began, cpu_before), (ended, cpu_after) = samples[0], samples[-1]
    return seconds, (cpu_after - cpu_before) / (ended - began) / psutil.cpu_count()


def slowdown(browser: Browser, earlier_trials: int, repeats: int, work: int) -> None:
    runs = [[one_search(side, earlier_trials, work) for side in (None, browser)] for _ in range(repeats)]
    times = ", ".join(f"{closed[0]:.1f} s and {opened[0]:.1f} s" for closed, opened in runs)
    longer = statistics.median(opened[0] / closed[0] - 1 for closed, opened in runs)
    print(f"a search after {earlier_trials} trials, page closed and open: {times}; median {longer:+.1%}")
    print(f"  the open page took {statistics.median(opened[1] for _, opened in runs):.1%} of the cores", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["delay", "drawing", "slowdown"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", type=int, default=20_000_000, help="of each epoch")
    options = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        if "drawing" in options.parts:
            first_drawing(browser, options.repeats)
        for earlier_trials in (0, 2000):
            if "delay" in options.parts:
                delays(earlier_trials, options.repeats)
            if "slowdown" in options.parts:
                slowdown(browser, earlier_trials, options.repeats, options.work)


if __name__ == "__main__":
    main()
