"""These start searches, drive them and read what they wrote."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tuner.record.record import Record
from tuner.search.search import Search
from tuner.space import yaml_io
from tuner.space.load import load_space

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"
X = {"x": {"type": "float", "low": 0, "high": 1}}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not here")
    return SHARED / name


def python_path(*folders):
    """PYTHONPATH, with these folders in front."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def space_of(**keys):
    return {"train": "f.py:train", "metric": "wer", "max_epochs": 4, "space": X} | keys


def search_of(**keys):
    spec = load_space(space_of(**keys)).spec
    return Search(spec, Record(spec.goal))


def feed(search, values, trial=None, **curves):
    """Run one trial through these values of the metric, as far as the search lets it."""
    trial = trial or search.next()
    for index, value in enumerate(values):
        if not search.report(trial, {search.spec.metric: value} | {k: v[index] for k, v in curves.items()}).goes_on:
            return trial
    search.finish(trial)
    return trial


def drive(search, curve):
    """Run a whole search, one trial at a time. `curve` gives a trial's values from its parameters."""
    while trial := search.next():
        feed(search, curve(trial), trial)
    return search.record.trials


def write_project(folder, code="def train(config): pass", **keys):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "f.py").write_text("import os, time, tuner\nfrom pathlib import Path\n" + textwrap.dedent(code))
    (folder / "s.yaml").write_text(yaml_io.dump(space_of(**keys)))
    return folder / "s.yaml"


def run_tuner(*arguments, cwd, prefix=(), env=None, expect=0):
    """The real command, in a process of its own."""
    words = [*prefix, sys.executable, "-m", "tuner", *map(str, arguments)]
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == expect, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def summary_of(run):
    def refuse(word):
        raise AssertionError(f"{word} is not strict JSON")

    return json.loads((run / "summary.json").read_text(), parse_constant=refuse)


def events_of(run):
    return [json.loads(line) for line in (run / "events.jsonl").read_text().splitlines()]


def reports_of(run, trial):
    return [event["metrics"] for event in events_of(run) if event["event"] == "report" and event["trial"] == trial]


def curve_of(reports):
    """Reports without the one figure that depends on the clock."""
    return [{key: value for key, value in report.items() if key != "tokens_per_second"} for report in reports]
