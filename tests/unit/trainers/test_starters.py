"""What a started program has shown decides a starter space's metric and its GPUs."""

import dataclasses
from pathlib import Path

import pytest

from tuner.hooks.findings import Findings
from tuner.space.load import load_space
from tuner.trainers import gpus
from tuner.trainers.starter_from_script import space_around_script

FOUND = Findings({"learning_rate": 1e-4}, updates=100, evaluations=4, scores=["eval_loss"], visible_devices=None)


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def write(command="python train.py", in_sight=0, **found):
        starter = space_around_script(Path("train.py"), command, dataclasses.replace(FOUND, **found), in_sight)
        (tmp_path / "space.yaml").write_text("\n".join(starter.lines))
        return load_space(tmp_path / "space.yaml").spec

    return write


@pytest.mark.parametrize(
    ("found", "goal"),
    [
        ({"scores": ["eval_loss", "eval_wer_ortho", "eval_wer"], "own_metric": "loss"}, ("eval_wer", "min")),
        ({"scores": ["eval_loss", "eval_reward"], "own_metric": "reward"}, ("eval_reward", "max")),
        ({"scores": ["eval_loss", "eval_mean_token_accuracy"], "computes_metrics": False}, ("eval_loss", "min")),
        ({"scores": ["eval_loss", "eval_accuracy", "eval_f1"]}, ("eval_f1", "max")),
        ({"scores": ["eval_loss", "eval_mine"], "own_metric": "mine", "own_mode": "min"}, ("eval_mine", "min")),
    ],
)
def test_the_metric_is_the_scripts_own_or_one_that_it_computes(space, found, goal):
    spec = space(**found)
    assert (spec.metric, spec.goal.mode) == goal


def test_a_trial_has_the_gpus_of_the_users_run_but_not_its_choice_of_them(space):
    spec = space("CUDA_VISIBLE_DEVICES=2,3 python train.py", in_sight=8, gpus=2, visible_devices="2,3")
    assert (spec.command, spec.resources.gpus, spec.search.concurrency) == (["python", "train.py"], 2, None)


def test_a_script_that_picks_its_gpu_runs_one_trial_at_a_time(space):
    assert space(in_sight=8, gpus=1, visible_devices="0").search.concurrency == 1


@pytest.mark.parametrize(
    ("command", "number"),
    [
        ("torchrun --nproc_per_node 8 train.py", 8),
        ("accelerate launch --num_processes=4 train.py", 4),
        ("deepspeed --include localhost:0,1,2 train.py", 3),
        ("python train.py", None),
    ],
)
def test_a_launcher_gives_the_number_of_gpus(command, number):
    assert gpus.number_in(command.split()) == number


def test_several_gpus_in_sight_are_asked_about_unless_the_space_has_a_number(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.runtime.ray_private.gpu_count", lambda: 4)
    (tmp_path / "train.py").write_text("from transformers import TrainingArguments")
    space = "command: python train.py\nmetric: loss\nmax_epochs: 2\nspace: {learning_rate: {choices: [1, 2]}}\n"
    (tmp_path / "s.yaml").write_text(space)

    code, _, error = cli("run", "s.yaml", "--dry-run")
    assert code == 2
    assert "4 GPUs are in sight" in error
    assert cli("run", "s.yaml", "--dry-run", "--set", "resources.gpus=1")[0] == 0
