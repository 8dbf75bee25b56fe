"""What a search costs beyond its training, beside stock Ray Tune with actor reuse in the same run."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.record.events import Ended, Reported, Started, TrialId
from tuner.record.folder import RunFolder
from tuner.record.record import Record
from tuner.search.search import Search
from tuner.space.spec import Spec
from tuner.views.report import write_report
from tuner.views.status import Status

SPACE = {name: {"type": "float", "low": 0, "high": 1} for name in "abcd"}
FUNCTION = """
import time
from ray import tune

def train(config):
    for _ in range(config["reports"]):
        with open(config["clock"], "a") as file:
            print(time.time(), file=file)
        tune.report({"wer": config["a"]})
"""
STOCK = """
import json, sys
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from tuner.runtime.driver.connect import connect
from empty import train

config, trials = json.loads(sys.argv[1]), int(sys.argv[2])
with connect(None, dashboard=True, threads=1):  # the same local Ray, which stays on this machine
    settings = tune.TuneConfig("min", "wer", OptunaSearch(), num_samples=trials, reuse_actors=True)
    space = config | {name: tune.uniform(0, 1) for name in "abcd"}
    run = tune.RunConfig(storage_path=sys.argv[3])
    tune.Tuner(train, param_space=space, tune_config=settings, run_config=run).fit()
"""


def timed(side: str, trials: int, reports: int) -> dict[str, float]:
    """Seconds to the first report, from the first to the last, and in all; and the driver's peak memory."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = {"reports": reports, "clock": f"{name}/clock"}
        space = {"train": "empty.py:train", "metric": "wer", "max_epochs": reports, "asha": False, "space": SPACE}
        (folder / "empty.py").write_text(FUNCTION)
        (folder / "s.yaml").write_text(json.dumps(space | {"config": config, "search": {"trials": trials}}))
        words = (
            ["-m", "tuner", "run", "s.yaml"]
            if side == "tuner"
            else ["-c", STOCK, json.dumps(config), str(trials), name]
        )
        began = time.time()
        process = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        ended = time.time()
        clock = sorted(map(float, (folder / "clock").read_text().split()))
        if status or len(clock) != trials * reports:
            raise RuntimeError(f"{side} made {len(clock)} reports and ended with status {status}")
        return {
            "first": clock[0] - began,
            "span": clock[-1] - clock[0],
            "all": ended - began,
            "GB": usage.ru_maxrss / 2**20,
        }


def made_up_report(params: dict[str, float], epoch: int) -> dict[str, float]:
    level = sum((value - 0.3) ** 2 for value in params.values()) + random.gauss(0, 0.01) + 1 / epoch
    return {"wer": 1 + level, "perplexity": 2 + level, "learning_rate": params["b"] / epoch}


def fill_record(record: Record, count: int, max_epochs: int = 12) -> Record:
    """Random configs, each stopped at a random epoch or run to its end."""
    for number in range(count):
        trial = record.add(Started(TrialId(number), {name: random.random() for name in SPACE}))
        for epoch in range(1, random.choice([1, 2, 3, 4, 6, 8, 10, max_epochs]) + 1):
            record.add(Reported(trial.id, epoch, made_up_report(trial.params, epoch)))
        record.add(Ended(trial.id, "completed" if trial.epochs == max_epochs else "pruned", ""))
    return record


def long_search(count: int) -> None:
    """Without Ray: the proposals and decisions of 50 more trials after this many, and the report."""
    spec = Spec(train="f:f", metric="wer", max_epochs=12, space=SPACE, search={"trials": count + 50})
    search = Search(spec, fill_record(Record(spec.goal), count))
    search.planner.forecaster.forecasts()  # reading the record is part of a resume, not of a proposal
    seconds: dict[str, list[float]] = {"proposal": [], "decision": []}

    def timed_call(kind: str, call: Callable[..., Any], *arguments: Any) -> Any:
        began = time.perf_counter()
        answer = call(*arguments)
        seconds[kind].append(time.perf_counter() - began)
        return answer

    while trial := timed_call("proposal", search.next):
        for epoch in range(trial.epochs + 1, spec.max_epochs + 1):
            report = made_up_report(trial.params, epoch)
            if not timed_call("decision", search.report, trial, report, f"{trial.name}-{epoch}").goes_on:
                break
        else:
            search.finish(trial)
    for kind, times in seconds.items():
        figures = f"median {1000 * statistics.median(times):.0f} ms, most {1000 * max(times):.0f} ms"
        print(f"a {kind} with {count} trials on record: {figures}")
    with tempfile.TemporaryDirectory() as name:
        run = RunFolder(Path(name), spec, search.record, Path(name), "")
        began = time.perf_counter()
        size = write_report(run, Status.of(run, is_live=False)).stat().st_size
        print(f"report.html of {count} trials: {time.perf_counter() - began:.1f} s, {size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    sides = ("tuner", "stock")
    runs = [{side: timed(side, 1, 500) for side in sides} for _ in range(repeats)]
    many = {side: timed(side, 200, 1) for side in sides}
    for side in sides:
        first, span = (statistics.median(run[side][key] for run in runs) for key in ("first", "span"))
        each = 1000 * many[side]["span"] / 199
        print(
            f"{side}: first result {first:.1f} s; a report {1000 * span / 499:.1f} ms; a trial {each:.0f} ms",
            flush=True,
        )
    few = many["tuner"]
    most = timed("tuner", 2000, 1)
    print(f"200 trials {few['all']:.0f} s, 2000 trials {most['all']:.0f} s: {most['all'] / few['all']:.1f}x")
    print(f"the largest process in that search: {most['GB']:.2f} GB")
    long_search(2000)


if __name__ == "__main__":
    main()
