"""A user's folder with one script in it, and the commands that are typed there."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import tuner

_HERE = Path(__file__).parent
_OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline", "UNSLOTH_DISABLE_STATISTICS": "1"}
_LINES_SHOWN = 15

Rates = dict[int, float]
"""The highest rate of each of a script's trainings, by their order."""


class Miss(Exception):
    """A step has not done what the benchmark asks of it."""


class Project:
    def __init__(self, folder: Path, inputs: Path, script: bytes) -> None:
        """Put the user's files in `folder/project`. What each step prints and trains at is kept beside that."""
        self._folder = folder
        self.path = folder / "project"
        shutil.copytree(inputs, self.path)
        (self.path / "train.py").write_bytes(script)

    def tuner(self, step: str, *words: str) -> bytes:
        return self.run(step, shlex.join([sys.executable, "-m", "tuner", *words]))

    def run(self, step: str, command: str) -> bytes:
        """Return the command's standard output, or raise `Miss` with its last lines."""
        variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join([str(_HERE / "witness"), str(Path(tuner.__file__).parents[1])]),
            "RATES_FILE": str(self._folder / f"{step}.rates"),
            "HF_DATASETS_CACHE": str(self._folder / "cache"),
        }
        environment = os.environ | _OFFLINE | variables
        done = subprocess.run(
            shlex.split(command), cwd=self.path, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        (self._folder / f"{step}.log").write_bytes(done.stdout + done.stderr)
        if done.returncode:
            last_lines = self.printed(step).strip().splitlines()[-_LINES_SHOWN:]
            raise Miss("\n    ".join([f"`{step}` ended with {done.returncode}:", *last_lines]))
        return done.stdout

    def printed(self, step: str) -> str:
        return (self._folder / f"{step}.log").read_text(errors="replace")

    def rates(self, step: str, trial: str = "") -> Rates:
        """Return the rates at which the optimizers stepped in one trial, or else outside of any."""
        file = self._folder / f"{step}.rates"
        rates: Rates = {}
        for line in file.read_text().splitlines() if file.exists() else []:
            name, training, rate = json.loads(line)
            if name == trial:
                rates[training] = max(rate, rates.get(training, 0))
        return rates

    def digests(self) -> dict[str, str]:
        """Return a digest of each file, apart from tuner's own and from links, which W&B points at its last run."""
        digests = {}
        for path in self.path.rglob("*"):
            name = path.relative_to(self.path)
            if path.is_file() and not path.is_symlink() and name.parts[0] not in ("space.yaml", "runs"):
                digests[str(name)] = hashlib.sha256(path.read_bytes()).hexdigest()
        return digests
