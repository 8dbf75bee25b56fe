"""Ordinary programs on the Hugging Face Trainer and on Lightning, and a worker's stand-in that runs one."""

import json
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from tests.helpers.searches import ROOT, python_path, space_of
from tuner import session
from tuner.checkpoints.store import Store
from tuner.curves import lookup
from tuner.record.events import TrialId
from tuner.reports.logs.epochs import KnownFormat
from tuner.runtime.command.invocation import prepare
from tuner.runtime.command.program import run_program
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment
from tuner.space.load import load_space

# With this first, the program is in an environment that lacks tuner.
WITHOUT_TUNER = """
import sys
class Missing:
    def find_spec(self, name, *_):
        if name == "tuner":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Missing())
"""
TRAINER = f"""{WITHOUT_TUNER}
import json, os, transformers
from tests.helpers.hf_script import trainer_of

def make(folder="out", **keys):
    usual = {{"learning_rate": 1e-2, "num_train_epochs": 3, "eval_strategy": "epoch", "use_cpu": True}}
    return trainer_of(transformers.TrainingArguments(folder, **usual | keys))

def tell(trainer):
    losses = [row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row]
    json.dump({{"losses": losses, "seed": trainer.args.seed}}, open("truth.json", "w"))
"""


class Worker:
    """Runs attempts of one trial, and keeps its epochs and checkpoints as the search would."""

    def __init__(self, folder, code, command=(sys.executable, "p.py", "${args}"), **keys):
        self.folder = folder
        (folder / "p.py").write_text(code)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            self.space = load_space(space_of(**{"train": None, "command": list(command), "metric": "loss"} | keys))
        self.spec = self.space.spec
        self.reports, self.checkpoints, self.origins, self.notes, self.trained = [], [], [], "", 0
        self.setups, self.files, self.patterns, self.differences = [], [], [], []
        self._scratch = Path(tempfile.mkdtemp(dir=folder.parent))
        self._began = time.time()

    def run(self, stop_after=None, seed=None, params=None, kind="trial", shelf=None):
        self.stopped, self._stop_after, self._first = threading.Event(), stop_after, len(self.reports)
        job = Job(self.spec, self.folder, self.folder, Store(str(self.folder)), began=self._began)
        job.config_text = self.space.config_file and self.space.config_file.text
        (own := self.folder / "trial").mkdir(exist_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            patch.setenv("PYTHONPATH", python_path(self.folder, ROOT))
            patch.setenv("OMP_NUM_THREADS", "1")
            assignment = Assignment(TrialId(0, seed, kind), params or {}, None)
            invocation = prepare(job, assignment, seed or 0, own, self._scratch)
            epochs = None if any(self.checkpoints) else len(self.reports)
            try:
                run_program(invocation, job, self, KnownFormat(), epochs, shelf)
            except session.TrialStopped:
                assert len(self.reports) == stop_after
        return self

    def report(self, metrics, checkpoint, origin="own"):
        if lookup(metrics, self.spec.metric) is None:
            return
        self.trained += 1
        self.reports.append(metrics)
        self.origins.append(origin)
        self.checkpoints.append(checkpoint and shutil.copytree(checkpoint, self._scratch / f"kept-{self.trained}"))
        if len(self.reports) == self._stop_after:
            raise session.TrialStopped

    def set_up(self, setup):
        self.setups.append(setup)

    def has_used(self, used):
        self.files += used.files
        self.patterns += used.patterns

    @property
    def can_resume(self):
        return not (self.checkpoints[-1] / session.NO_RESUME_FILE).exists()

    def last_checkpoint(self):
        return self.checkpoints[-1] if any(self.checkpoints) and self.can_resume else None

    def rewind(self, epoch, difference=""):
        self._first = epoch
        self.differences += filter(None, [difference])
        del self.reports[epoch:], self.checkpoints[epoch:], self.origins[epoch:]

    def reread(self):
        self.rewind(self._first)

    def note(self, kind, text):
        self.notes += f"{text}\n"

    def say(self, line):
        pass

    def drafts_folder(self):
        return None

    @property
    def curve(self):
        return [lookup(report, self.spec.metric) for report in self.reports]

    @property
    def truth(self):
        return json.loads((self.folder / "truth.json").read_text())


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
