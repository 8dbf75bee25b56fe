"""Over random histories, all that a user can take from a run folder agrees with the record, after every event."""

import dataclasses
import json
import math
import random

import pytest
import yaml

import tuner
from tests.helpers.searches import space_of, summary_of
from tuner.checkpoints.retention import Retention
from tuner.errors import InputError
from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.search.search import Search
from tuner.space.load import load_space
from tuner.trainers.export.best_config import export
from tuner.views.outputs import Outputs

EPOCHS = 3
CONFIRMS = [None, None, {"top": 1, "seeds": 2}, {"top": 2, "seeds": 2, "max_seeds": 4}]
SAVES = ["with the metric", "before it", "after it", "now and then"]


class History:
    """A search whose every checkpoint holds its own trial, seed, epoch and value."""

    def __init__(self, folder, seed):
        self.folder, self.draw = folder, random.Random(seed)
        self.saves = SAVES[seed % len(SAVES)]
        self.keys = {"max_epochs": EPOCHS, "config": {"x": 0.5}, "constraints": {"size": {"max": 8}}}
        self.trials, self.confirm = 4, None
        self.edits, self.confirmation_runs = [], set()
        folder.mkdir()
        self.start()

    def start(self):
        search = {"trials": self.trials, "keep_checkpoints": 1, "sampler": "random", "retries": 1}
        self.run = RunFolder.begin(self.folder, load_space(space_of(search=search, confirm=self.confirm, **self.keys)))
        self.retention = Retention(self.run)
        self.outputs = Outputs(self.run, self.retention)
        self.search = Search(self.run.spec, self.run.record, is_stored=self.retention.is_stored)
        self.outputs.refresh()
        self.live, self.repeats = [], set()

    def save(self, trial, epoch, value):
        (draft := self.folder.parent / "draft").mkdir(exist_ok=True)
        (draft / "model").write_text(json.dumps([trial.number, trial.seed, epoch, value]))
        self.retention.store.put(draft, name := f"{trial.name}-{self.draw.random()}")
        return name

    def train_an_epoch(self, trial):
        epoch = trial.epochs + (trial not in self.repeats)
        self.repeats.discard(trial)
        value = math.nan if self.draw.random() < 0.02 else round(trial.params["x"] + self.draw.random(), 1)
        metrics = {"wer": value, "step": epoch, "loss": self.draw.random(), "size": 9 if trial.number == 2 else 1}
        is_with_it = self.saves == "with the metric" or (self.saves == "now and then" and self.draw.random() < 0.5)
        if self.saves == "before it":
            self.search.report(trial, {"train_loss": 1}, self.save(trial, epoch, value))
        goes_on = self.search.report(trial, metrics, self.save(trial, epoch, value) if is_with_it else None).goes_on
        if self.saves == "after it" and goes_on:
            self.search.report(trial, {}, self.save(trial, epoch, value))

    def step(self):
        """Return False when there is nothing left to do."""
        roll = self.draw.random()
        if roll < 0.02:
            self.start()  # after a kill
        elif roll < 0.04:
            self.edit()
        elif len(self.live) < 2 and (trial := self.search.next()):
            self.live.append(trial)
            if trial.epochs and self.draw.random() < 0.3:
                self.repeats.add(trial)
        elif not self.live:
            return False
        else:
            self.advance(self.draw.choice(self.live), roll)
        self.live = [trial for trial in self.live if trial.state == "running"]
        return True

    def advance(self, trial, roll):
        if roll < 0.06:
            self.search.stop(trial, "a person")
        elif roll < 0.09:
            self.search.lose(trial, "killed")
            self.repeats.discard(trial)
        elif roll < 0.11:
            self.search.fail(trial, "ValueError")
        elif trial.epochs == EPOCHS and trial not in self.repeats:
            self.search.finish(trial)
        else:
            self.train_an_epoch(trial)

    def edit(self):
        if (self.folder / "best_checkpoint").exists():
            self.edits.append(f"note-{len(self.edits)}")
            (self.folder / "best_checkpoint" / self.edits[-1]).write_text("mine")

    def check(self):
        run = RunFolder.read(self.folder)
        result = summarize(run)
        best = result.best
        written = summary_of(self.folder)["best"]
        assert written == json.loads(json.dumps(best and dataclasses.asdict(best)))
        model = self.folder / "best_checkpoint/model"
        if best is None:
            assert not model.exists()
            assert not (self.folder / "best_config.yaml").exists()
            with pytest.raises(InputError):
                tuner.load_best(self.folder)
        else:
            assert yaml.safe_load((self.folder / "best_config.yaml").read_text()) == best.config
            assert tuner.load_best(self.folder) == best.config
            assert yaml.safe_load(export(run, "yaml", None, None, None, None).text)["x"] == best.config["x"]
            self.check_model(run, result, json.loads(model.read_text()) if model.exists() else None)
        self.check_nothing_is_lost(run, result)

    def check_model(self, run, result, model):
        best = result.best
        if model is None:
            assert best.checkpoint_epoch is None
            return
        assert model == [best.trial, best.checkpoint_seed, best.checkpoint_epoch, best.checkpoint_value]
        if (best.checkpoint_seed, best.checkpoint_epoch) == (None, best.epoch):
            assert best.checkpoint_value == best.value
        else:
            assert f"with wer {best.checkpoint_value:.4g}" in result.conclusion.partition("best_checkpoint/")[2]

    def check_nothing_is_lost(self, run, result):
        assert sorted(path.name for path in self.folder.glob("best_checkpoint*/note-*")) == sorted(self.edits)
        assert not list(self.folder.glob("checkpoints/*/note-*"))
        for word in result.conclusion.split():
            if word.startswith("checkpoints/trial"):
                assert (self.folder / word.removesuffix(".")).is_dir()
        if result.confirmation:
            runs = {(one.trial, one.seed) for one in result.confirmation.runs}
            assert runs >= self.confirmation_runs
            self.confirmation_runs = runs


@pytest.mark.parametrize("seed", range(40))
def test_the_outputs_agree_with_each_other_and_with_the_record(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    history = History(tmp_path / "run", seed)
    for _ in range(4):
        while history.step():
            history.check()
        before = summarize(history.run)
        history.confirm = None
        history.start()  # a plain rerun, which changes nothing
        after = summarize(history.run)
        assert after.best == before.best
        assert after.confirmation == before.confirmation
        history.trials += history.draw.choice([0, 2])
        history.confirm = history.draw.choice(CONFIRMS)
        history.start()
        history.check()
