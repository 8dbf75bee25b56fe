import json
import os
import random
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tuner.cli import main
from tuner.record.record import Record
from tuner.search.search import Search
from tuner.space import yaml_io
from tuner.space.load import load_space

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("RAY_ADDRESS", None)

X = {"x": {"type": "float", "low": 0, "high": 1}}


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not here")
    return SHARED / name


def space_of(**keys):
    return {"train": "f.py:train", "metric": "wer", "max_epochs": 4, "space": X} | keys


def search_of(**keys):
    spec = load_space(space_of(**keys)).spec
    return Search(spec, Record(spec.goal))


def feed(search, values, trial=None, **curves):
    """Run one trial through these values of the metric, as far as the search lets it."""
    trial = trial or search.next()
    for index, value in enumerate(values):
        if not search.report(trial, {search.goal.metric: value} | {k: v[index] for k, v in curves.items()}).goes_on:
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


@pytest.fixture(scope="session")
def one_ray():
    """The environment in which `tuner run` joins a Ray that stays up, for the tests that break nothing in it."""
    words = [sys.executable, "-m", "tests.shared_ray"]
    with subprocess.Popen(words, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield os.environ | json.loads(holder.stdout.readline())


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, from the test's folder. Gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return ending.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def parallel_text(tmp_path):
    """The settings of a tiny model that learns to write words backwards."""
    draw = random.Random(0)
    for name, size in {"train": 96, "dev": 23, "test": 7}.items():
        words = ["".join(draw.choices("abcdef", k=draw.randint(2, 6))) for _ in range(size)]
        (tmp_path / f"{name}.tsv").write_text("".join(f"{word}\t{' '.join(word[::-1])}\n" for word in words))
    return {
        "data": {name: str(tmp_path / f"{name}.tsv") for name in ("train", "dev", "test")} | {"source_units": "char"},
        "model": {"width": 16, "layers": 1, "heads": 2, "dropout": 0.1},
        "batch_size": 16,
        "learning_rate": 0.01,
    }


@pytest.fixture
def seq2seq(parallel_text):
    return parallel_text | {"task": "seq2seq", "max_epochs": 3, "threads": 1}


def curve_of(reports):
    """Reports without the one figure that depends on the clock."""
    return [{key: value for key, value in report.items() if key != "tokens_per_second"} for report in reports]
