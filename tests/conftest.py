import json
import os
import random
import runpy
import subprocess
import sys

import pytest
import torch

from tests.helpers.searches import ROOT, python_path
from tuner.cli import main

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.pop("RAY_ADDRESS", None)
os.environ["PYTHONPATH"] = python_path(ROOT / "tests/helpers/startup")
runpy.run_path(str(ROOT / "tests/helpers/startup/sitecustomize.py"))
pytest_plugins = [f"tests.helpers.{name}" for name in ("training", "configs", "exports", "reports", "speech")]


def pytest_configure(config):
    """Only `-m gpu` sees a GPU. The other tests count on the CPU's exact arithmetic, and on several trials at once."""
    if config.option.markexpr != "gpu" and torch.cuda.device_count():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def one_ray():
    """The environment in which `tuner run` joins a Ray that stays up, for the tests that break nothing in it."""
    words = [sys.executable, "-m", "tests.helpers.shared_ray"]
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
