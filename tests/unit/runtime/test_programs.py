"""Programs as they are written: their arguments, Hydra, and trainers that print nothing useful."""

import json

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import tuner
import tuner.lightning
from tests.helpers.searches import write_project
from tuner.runtime.command import arguments
from tuner.space import flags
from tuner.space.load import load_space


def test_settings_for_argparse_and_without_equals_signs():
    config = {"amp": True, "slow": False, "norm": None, "betas": [0.9, -1e-05], "name": "a b"}
    assert arguments.expand(["${args_argparse}"], config, {}) == ["--amp", "--betas", "0.9", "-0.00001", "--name=a b"]
    assert arguments.expand(["${args_no_equals}"], {"lr": 0.1, "name": "a b"}, {}) == ["--lr", "0.1", "--name", "a b"]


def test_variables_may_stand_before_the_program(monkeypatch, cli, tmp_path):
    monkeypatch.setenv("OLD", "x")
    words = ["A=${seed}:$OLD", "B=$A$UNSET", "python", "c=d"]
    assert arguments.split_variables(words, {"seed": "3"}) == ({"A": "3:x", "B": "3:x"}, ["python", "c=d"])
    assert cli("run", write_project(tmp_path, train=None, command="A=1 python f.py"), "--dry-run")[0] == 0


@pytest.mark.parametrize(
    "value",
    [None, True, 1e-05, "sgd", "a b", "a,b", "1", "true", "it's", "a\\", "", "é", [1, "a b"], {"a": [None]}],
    ids=repr,
)
def test_hydra_reads_a_value_as_it_was(value):
    (word,) = flags.overrides({"key": value}, [], is_forced=True)
    assert repr(OverridesParser.create().parse_override(word).value()) == repr(value)


def test_a_group_and_a_key_inside_it_can_be_swept():
    parameters = {"net": {"values": ["small", "wide"]}, "net.dropout": {"min": 0.0, "max": 0.4}}
    sweep = {"command": ["echo", "${args_no_hyphens}"], "metric": {"name": "loss"}, "parameters": parameters}
    spec = load_space(sweep, {"max_epochs": 1}).spec
    config = spec.trial_config({"net": "small", "net.dropout": 0.1})
    assert arguments.expand(spec.command, config, {}, spec.groups) == ["echo", "net=small", "net.dropout=0.1"]


def test_a_hydra_sweeper_file_is_told_how_to_become_a_space(cli, tmp_path):
    params = {"lr": "tag(log, interval(1e-5, 0.1))", "+n": "range(2, 8, 2)", "opt": "choice(a, b)", "size": "1,2"}
    (tmp_path / "sweep.yaml").write_text(json.dumps({"hydra": {"sweeper": {"n_trials": 6, "params": params}}}))
    code, _, error = cli("run", "sweep.yaml", "--dry-run")
    assert code == 2
    assert "Hydra sweeper file" in error
    (tmp_path / "s.yaml").write_text(error.partition("`space`:")[2].replace("config: conf/config.yaml", ""))
    described = [param.describe() for param in load_space(tmp_path / "s.yaml").spec.space.values()]
    assert described == [
        "float from 1e-05 to 0.1, log scale",
        "int from 2 to 8, step 2",
        'one of "a", "b"',
        "one of 1, 2",
    ]


@pytest.mark.parametrize(
    ("config", "key", "words"),
    [
        (
            {"training": {"scheduling": "noam", "learning_rate": 1}},
            "training.learning_rate",
            "Search learning_rate_factor",
        ),
        ({"training": {"scheduling": "plateau"}}, "training.learning_rate_warmup", "ignores learning_rate_warmup"),
        ({"training": {"scheduling": "noam"}}, "training.learning_rate_factor", None),
        ({"lr_scheduler_type": "constant"}, "warmup_steps", "has no warmup"),
        ({"lr_scheduler_type": "constant_with_warmup"}, "warmup_steps", None),
        ({"max_steps": 100}, "num_train_epochs", "max_steps is set too"),
        ({"max_steps": -1}, "num_train_epochs", None),
        ({"scheduler": {"type": "WarmupDecayLR"}}, "optimizer.params.lr", "Search scheduler.params.warmup_max_lr"),
        ({"scheduler": {"type": "WarmupCosineLR"}}, "optimizer.params.lr", None),
        ({"optimizer": {"params": {"lr": "auto"}}}, "optimizer.params.lr", "search the Trainer's own learning_rate"),
        ({}, "seed", "the command sets --seed too"),
        ({"per_device_eval_batch_size": 2}, "per_device_train_batch_size", None),
        ({"encoder_layers": 2, "adam_beta1": 1}, "decoder_layers", None),
        ({"adam_beta1": 1}, "adam_beta2", None),
        ({"learning_rate": 1}, "learnign_rate", "misspelt"),
        ({"warmup_steps": 1}, "warmup-steps", "misspelt"),
    ],
)
def test_the_dry_run_names_a_key_that_cannot_work_and_no_other(cli, tmp_path, config, key, words):
    space = {key: {"type": "float", "low": 1, "high": 2}}
    file = write_project(tmp_path, train=None, command="echo ${config} --seed 1", config=config, space=space)
    _, out, error = cli("run", file, "--dry-run")
    assert words in out + error if words else "Note" not in out + error


@pytest.mark.parametrize(("low", "high"), [(1e-5, 1e-3), (0.001, 10), (8, 128)])
def test_log_uniform_bounds_that_are_plainly_values_are_refused(low, high):
    parameters = {"lr": {"distribution": "log_uniform", "min": low, "max": high}}
    with pytest.raises(tuner.InputError, match="log_uniform_values"):
        load_space({"program": "p.py", "metric": {"name": "wer"}, "parameters": parameters}, {"max_epochs": 1})
