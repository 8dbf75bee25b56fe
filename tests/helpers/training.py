"""These build trainers, schedules and configs for the tests of training."""

import csv

import pytest
import torch

from tests.helpers.searches import curve_of
from tuner.space import yaml_io
from tuner.space.document import validate
from tuner.training import tasks
from tuner.training.schedule import ScheduleConfig
from tuner.training.tasks.seq2seq.corpus import Columns, Reader
from tuner.training.trainer import Trainer

ON = {"average_weights": True}


def trainer_of(config, **keys):
    return Trainer(tasks.parse(config | keys))


def fitted(config, **keys):
    trainer = trainer_of(config, **keys)
    trainer.fit()
    return trainer


def first_batch(trainer):
    return trainer.task.collator("train")(trainer.plan.update(0)).map(lambda tensor: tensor.to(trainer.device))


def read_pairs(files, notes=None):
    pairs = Reader(Columns(), (None, None)).pairs(files, "train", None, [] if notes is None else notes)
    return [(pair.source, pair.target) for pair in pairs]


def gradient(trainer):
    return torch.cat([parameter.grad.flatten() for parameter in trainer.parameters])


def schedule(total=100, width=None, **keys):
    return validate(ScheduleConfig, keys).build_schedule(total, width)


def validations(out):
    with (out / "validations.tsv").open() as file:
        return curve_of([{k: float(v) for k, v in row.items()} for row in csv.DictReader(file, delimiter="\t")])


@pytest.fixture
def config(seq2seq, tmp_path):
    seq2seq["data"]["train"] = "../train.tsv"  # from the config's folder, not the working one
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/c.yaml").write_text(
        yaml_io.dump(seq2seq | {"max_epochs": 5, "log_every": 2, "log_samples": 1})
    )
    return "configs/c.yaml"


@pytest.fixture
def lm(tmp_path):
    (tmp_path / "a.txt").write_text("to be or not to be, that is the question\n" * 15 + "end")
    data = dict.fromkeys(("train", "dev"), str(tmp_path / "a.txt")) | {"block_size": 24, "vocab_size": 270}
    model = {"width": 16, "layers": 1, "heads": 2}
    return {
        "task": "lm",
        "data": data,
        "model": model,
        "max_epochs": 4,
        "batch_size": 4,
        "learning_rate": 0.02,
        "threads": 1,
    }
