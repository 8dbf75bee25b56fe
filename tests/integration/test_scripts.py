"""A script with its numbers written in gets each trial's values on its trainer, and a dev set if it has none."""

import json
import random
from pathlib import Path

import pytest

from tests.helpers.trainer_programs import Worker
from tuner.reports.program import Refused
from tuner.runtime.command.reuse import Shelf
from tuner.session import SECOND_COPIES_FILE

# Each script writes a line for every batch: its rows, and while it trains its rates. Row n holds the number n.
SHARED = """
import json, os, torch

torch.manual_seed(0)

def log(x, optimizer=None, **more):
    rates = optimizer and [group["lr"] for group in optimizer.param_groups]
    with open(os.environ["BATCHES"], "a") as file:
        print(json.dumps({"rows": x[:, 0].int().tolist(), "rates": rates, "pid": os.getpid(), **more}), file=file)
"""
TRAINER = f"""import transformers{SHARED}
class Model(torch.nn.Linear):
    def forward(self, x, labels):
        log(x, self.training and trainer.optimizer, clip=trainer.args.max_grad_norm)
        x = torch.nn.functional.dropout(x, 0.1, self.training)
        return {{"loss": (super().forward(x / 512).squeeze(-1) - labels).square().mean()}}

def rows(start, stop):
    return [{{"x": torch.tensor([float(n)]), "labels": torch.tensor(n / 256)}} for n in range(start, stop)]

model = Model(1, 1)
args = transformers.TrainingArguments(
    "out", learning_rate=0.01, warmup_steps=2, max_steps=10, per_device_train_batch_size=4, use_cpu=True
)

def train(data=rows(0, 40), dev=rows(600, 616), **keys):
    global trainer
    trainer = transformers.Trainer(model, args, train_dataset=data, eval_dataset=dev, **keys)
    trainer.train()
"""
LIGHTNING = f"""import lightning{SHARED}
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
    def training_step(self, x):
        log(x, self.training and self.optimizers(), clip=self.trainer.gradient_clip_val)
        return (self.layer(torch.nn.functional.dropout(x, 0.1, self.training) / 512) - x / 256).square().mean()
    def configure_optimizers(self):
        groups = [{{"params": self.layer.weight}}, {{"params": self.layer.bias, "lr": 0.001}}]
        optimizer = torch.optim.Adam(groups, 0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

class Validating(Model):
    def validation_step(self, x):
        log(x)
        self.log("val_loss", (self.layer(x / 512) - x / 256).square().mean())

def loader(start, stop, shuffle=False):
    return torch.utils.data.DataLoader([torch.tensor([n, 1.0]) for n in range(start, stop)], 4, shuffle)

def train(model, *loaders):
    lightning.Trainer(max_epochs=2, gradient_clip_val=1.0, accelerator="cpu").fit(model, *loaders)
"""
OWN_OPTIMIZER = """
optimizer = torch.optim.SGD([{"params": model.weight}, {"params": model.bias, "lr": 0.001}], 0.01)
train(optimizers=(optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)))
"""
LATE_LOADER = """
class Late(Model):
    def configure_optimizers(self):
        self.rows = 40
        return super().configure_optimizers()
    def train_dataloader(self):
        return loader(0, self.rows, True)
train(Late())
"""
DATA_MODULE = """
class Data(lightning.LightningDataModule):
    end = 528
    train = loader(0, 512, True)
    def setup(self, stage):
        self.end -= 16  # which is right only once
    def train_dataloader(self):
        return self.train
    def val_dataloader(self):
        return loader(self.end, self.end + 16)
train(Validating(), Data())
"""
SAVES_TWICE = """
trainer = lightning.Trainer(max_epochs=2, accelerator="cpu")
trainer.fit(model := Validating(), loader(0, 40), loader(600, 616))
trainer.save_checkpoint("final.ckpt")
model.layer.weight.data.zero_()
trainer.save_checkpoint("pruned.ckpt")
"""
STREAM = "__import__('datasets').Dataset.from_list(rows(0, 40)).to_iterable_dataset().with_format('torch')"


class Script(Worker):
    def __init__(self, folder, code, **keys):
        space = {"learning_rate": {"type": "float", "low": 1e-4, "high": 1, "log": True}}
        usual = {"script": "p.py", "config": {"learning_rate": 0.01}, "space": space, "max_epochs": 2}
        metric = "val_loss" if "lightning" in code else "eval_loss"
        super().__init__(folder, code, ("python", "p.py"), metric=metric, **usual | keys)

    @property
    def batches(self):
        return [json.loads(line) for line in (self.folder.parent / "batches").read_text().splitlines()]

    @property
    def updates(self):
        return [batch for batch in self.batches if batch["rates"]]

    def rows(self, trained):
        return {row for batch in self.batches if bool(batch["rates"]) == trained for row in batch["rows"]}


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHES", str(tmp_path / "batches"))
    (tmp_path / "project").mkdir()
    return lambda code, **keys: Script(tmp_path / "project", code, **keys)


@pytest.mark.parametrize("warmup", [{"warmup_steps": 4}, {"warmup_ratio": 0.4}], ids=str)
def test_the_trainer_gets_the_values_whatever_its_version_calls_them(script, warmup):
    code = TRAINER + "args.learning_rate = 0.02\ntrain()"  # it changes its arguments after it has made them
    worker = script(code, config={"learning_rate": 0.02, "max_grad_norm": 0.3} | warmup)
    updates = worker.run(params={"learning_rate": 0.08}).updates

    assert [update["rates"][0] for update in updates[:5]] == pytest.approx([0, 0.02, 0.04, 0.06, 0.08])
    assert {update["clip"] for update in updates} == {0.3}
    assert worker.origins == ["probe", "added"]  # the script itself has only its last model to offer


def test_a_program_that_ignores_its_flags_gets_the_value_in_place_of_the_baselines(script):
    worker = script(TRAINER + "train()", script=None).run(params={"learning_rate": 0.08})
    assert max(update["rates"][0] for update in worker.updates) == pytest.approx(0.08)
    assert "does not take learning_rate from its flags" in worker.notes


def test_an_optimizer_of_the_scripts_own_keeps_the_ratio_of_its_rates(script):
    updates = script(TRAINER + OWN_OPTIMIZER).run(params={"learning_rate": 0.08}).updates
    assert updates[0]["rates"] == pytest.approx([0.08, 0.008])
    assert updates[1]["rates"] == pytest.approx([0.04, 0.004])


def test_lightnings_optimizer_and_trainer_get_the_values(script):
    code = LIGHTNING + "train(Validating(), loader(0, 40), loader(600, 616))"
    worker = script(code, config={"learning_rate": 0.01, "gradient_clip_val": 0.3})
    updates = worker.run(params={"learning_rate": 0.08}).updates

    assert updates[0]["rates"] == pytest.approx([0.08, 0.008])
    assert updates[-1]["rates"] == pytest.approx([0.04, 0.004])  # its scheduler goes on from the new rates
    assert {update["clip"] for update in updates} == {0.3}


def test_only_a_save_with_the_trainings_last_weights_is_a_second_copy(script):
    code = LIGHTNING + SAVES_TWICE
    listed = (script(code).run().folder / "trial" / SECOND_COPIES_FILE).read_text().splitlines()
    assert [Path(path).name for path in listed if Path(path).exists()] == ["final.ckpt"]


def test_a_value_that_the_trainer_has_no_place_for_is_refused(script):
    with pytest.raises(Refused, match="has no setting dropout"):
        script(TRAINER + "train()", config={"learning_rate": 0.01, "dropout": 0.2}).run()


def test_a_script_that_trains_twice_is_told_that_it_cannot_be_ranked_by_its_first_training(script):
    with pytest.raises(Refused, match="trains a second time"):
        script(TRAINER + "train()\ntrain()").run()


@pytest.mark.parametrize(
    ("code", "why"),
    [
        (TRAINER + "train(dev=None)", "has no dev set"),
        (TRAINER + "train(dev=rows(0, 40))", "evaluates on its training data"),
        (TRAINER + f"args.max_steps = 18\ntrain({STREAM}, None)", "has no dev set"),
        (LIGHTNING + LATE_LOADER, "has no dev set"),
        (LIGHTNING + "train(Validating(), loader(0, 40, True), loader(0, 40))", "evaluates on its training data"),
    ],
    ids=["none", "training set", "stream", "lightning none", "lightning training set"],
)
def test_rows_are_held_out_for_a_script_without_a_dev_set(script, tmp_path, code, why):
    worker = script(code).run()
    held_out = worker.rows(trained=False)

    assert len(held_out) == 4 == worker.setups[-1].held_out
    assert worker.rows(trained=True) == set(range(40)) - held_out
    assert len(worker.reports) == 2
    assert why in worker.notes

    # Another seed orders the rows otherwise, but is scored on the same ones.
    (tmp_path / "batches").unlink()
    (tmp_path / "other").mkdir()
    assert Script(tmp_path / "other", code).run(seed=7).rows(trained=False) == held_out


@pytest.mark.parametrize(
    "code",
    [
        TRAINER + "args.max_steps = 256\ntrain(rows(0, 512))",
        LIGHTNING + DATA_MODULE,
    ],
    ids=["trainer", "lightning"],
)
def test_a_pilot_in_the_last_ones_process_is_the_pilot_that_a_new_process_makes(script, tmp_path, code):
    shelf = Shelf()
    worker = script(code)
    try:
        first = worker.run(kind="pilot", params={"learning_rate": 0.3}, shelf=shelf).curve
        worker.rewind(0)
        second = worker.run(kind="pilot", params={"learning_rate": 0.03}, shelf=shelf).curve
    finally:
        shelf.clear()
    assert len({batch["pid"] for batch in worker.batches}) == 1

    (tmp_path / "other").mkdir()
    fresh = Script(tmp_path / "other", code).run(kind="pilot", params={"learning_rate": 0.03}).curve
    assert second == fresh != first


def test_every_trial_has_the_same_order_of_a_set_and_the_same_random_numbers(script, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    code = """
import json, os, random
print(json.dumps([list(set("abcdefghijklmnop")), random.random()]), file=open(os.environ["BATCHES"], "a"))
"""
    first, second = script(code).run().run().batches
    assert first == second


def test_a_seed_that_a_script_sets_before_it_imports_torch_holds(script):
    code = "import os, random\nrandom.seed(42)\nimport torch\n"
    code += "print(random.random(), file=open(os.environ['BATCHES'], 'a'))"
    assert script(code).run().batches == [random.Random(42).random()]


def test_a_pilot_has_dropout_after_one_that_was_stopped_as_it_validated(script):
    code = """
class Dropping(Validating):
    def training_step(self, x):
        assert self.layer.training
        return super().training_step(x)
train(Dropping(), loader(0, 512, True), loader(600, 616))
"""
    shelf = Shelf()
    worker = script(LIGHTNING + code)
    try:
        worker.run(stop_after=1, kind="pilot", shelf=shelf).rewind(0)
        worker.run(kind="pilot", params={"learning_rate": 0.03}, shelf=shelf)
    finally:
        shelf.clear()
    assert len(worker.reports) == 2
    assert len({batch["pid"] for batch in worker.batches}) == 1


def test_a_stream_with_a_length_is_not_taken_for_rows_that_can_be_picked(script):
    code = """
class Packed(torch.utils.data.IterableDataset):
    def __len__(self):
        return 40
    def __iter__(self):
        return iter(rows(0, 40))
train(Packed(), None)
"""
    with pytest.raises(Refused, match="Give it a dev set"):
        script(TRAINER + code).run()


def test_a_trainer_takes_a_keyword_that_its_signature_lacks(script):
    """Version 4 has a decorator that renames `tokenizer`. This one is put on as the class is made, under the hook."""
    code = """
import builtins, functools
def build(*given, build=builtins.__build_class__, **keys):
    made = build(*given, **keys)
    if given[1] == "Trainer":
        make = made.__init__
        made.__init__ = functools.wraps(make)(lambda *given, tokenizer, **keys: make(*given, **keys))
    return made
builtins.__build_class__ = build
"""
    assert len(script(code + TRAINER + "train(tokenizer=None)").run().reports) == 2


def test_a_pilot_is_scored_by_a_trainer_that_refuses_any_set_but_its_own(script):
    """As DPO does, once it has trained with the reference's log-probabilities worked out beforehand."""
    code = """
class Strict(transformers.Trainer):
    def evaluate(self, eval_dataset=None, **keys):
        assert eval_dataset is None
        return super().evaluate(**keys)
args.max_steps = 256
trainer = Strict(model, args, train_dataset=rows(0, 512), eval_dataset=rows(600, 800))
trainer.train()
"""
    worker = script(TRAINER + code).run(kind="pilot")
    assert len(worker.reports) == 2
    assert len(worker.rows(trained=False)) < 100


def test_a_pilot_starts_anew_where_the_programs_optimizer_goes_by_its_flag(script):
    code = """
import sys
args.learning_rate = rate = float(sys.argv[1].partition("=")[2])
args.max_steps = 256
class Own(transformers.Trainer):
    def create_optimizer(self, *_):
        self.optimizer = torch.optim.SGD(model.parameters(), rate)
trainer = Own(model, args, train_dataset=rows(0, 512), eval_dataset=rows(600, 616))
trainer.train()
"""
    shelf = Shelf()
    worker = script(TRAINER + code, script=None)
    try:
        first = worker.run(kind="pilot", params={"learning_rate": 0.3}, shelf=shelf).curve
        worker.rewind(0)
        second = worker.run(kind="pilot", params={"learning_rate": 0.03}, shelf=shelf).curve
    finally:
        shelf.clear()
    assert first != second


def test_held_out_rows_are_scored_at_each_epoch_where_max_steps_is_never_reached(script):
    code = 'lightning.Trainer(max_epochs=2, max_steps=1000, accelerator="cpu").fit(Model(), loader(0, 40))'
    assert len(script(LIGHTNING + code).run().reports) == 2
