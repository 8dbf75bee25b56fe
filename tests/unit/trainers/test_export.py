import json
import re
import shlex

import pytest
import torch
import yaml

import tuner.torch
from tests.helpers.exports import BASE, HF_WSD, LINEAR_8
from tests.helpers.searches import shared
from tuner.space import dotted, yaml_io
from tuner.space.edit import edit
from tuner.trainers.recipe import OWN_NAMES
from tuner.trainers.registry import lent_names, recognize


@pytest.mark.parametrize(
    ("target", "keys"),
    [
        *[("hf", {"schedule": "exponential"}), ("hf", {"schedule": "plateau"}), ("hf", {"start_lr": 1e-4})],
        *[("hf", {"min_lr": 1e-3}), ("deepspeed", {"schedule": "inverse_sqrt"}), ("deepspeed", {"lr_decay": 0.1})],
        *[("joeynmt", {"schedule": "cosine"}), ("joeynmt", {"schedule": "plateau"})],
        ("joeynmt", {"schedule": "inverse_sqrt", "grad_clip_value": 1}),
        *[("hf", {"schedule": "wsd"} | keys) for keys in ({"lr_decay": 0.1}, {"start_lr": 1e-4}, {"min_lr": 5e-3})],
        *[("deepspeed", {"schedule": "wsd"}), ("joeynmt", {"schedule": "wsd", "warmup_steps": 0})],
    ],
)
def test_what_a_target_cannot_express_is_refused_with_the_nearest(export, target, keys):
    out, error = export(BASE | {"schedule": "linear"} | keys, "--to", target, expect=2)
    assert out == ""
    assert "The nearest that it can is" in error


def test_what_has_no_key_in_the_target_is_named(export):
    config = BASE | {"schedule": "linear", "grad_clip_value": 2, "model": {"dropout": 0.3}}
    assert "model.dropout=0.3, grad_clip_value=2" in export(config, "--to", "hf", tuned=["model.dropout"])[1]


@pytest.mark.parametrize("target", ["hf", "deepspeed", "joeynmt"])
def test_averaging_is_named_as_not_exported(export, target):
    config = {"learning_rate": 0.1, "lr_scheduler_type": "constant", "num_train_epochs": 1, "average_weights": True}
    out, notes = export(config, "--to", target)
    assert "average_weights" not in out
    assert "no key for it: average_weights=True" in notes
    assert "average_weights" not in export(config | {"average_weights": False}, "--to", target)[1]


def test_deepspeed_gets_a_linear_warmup_and_keeps_auto(export, tmp_path):
    own = {"scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 1, "warmup_num_steps": "auto"}}}
    (tmp_path / "ds.json").write_text(
        json.dumps(own | {"optimizer": {"type": "Adam", "params": {"lr": 1}}, "z": 3}, indent=4)
    )
    out, notes = export(BASE | {"schedule": "cosine", "lr_decay": 0.1}, "--to", "deepspeed", "--into", "ds.json")
    params = {
        "warmup_num_steps": "auto",
        "total_num_steps": 40,
        "warmup_min_ratio": 0,
        "cos_min_ratio": 0.1,
        "warmup_type": "linear",
    }
    assert json.loads(out) == {
        "scheduler": {"type": "WarmupCosineLR", "params": params},
        "optimizer": {"type": "Adam", "params": {"lr": 0.01}},
        "z": 3,
    }
    assert 'warmup_num_steps stays "auto": your training arguments must give 8' in notes
    assert "optimizer.params.lr: 1 -> 0.01" in notes


JOEY = """\
# my run
data:
    src: {}
training:
    use_cuda: no      # stays
    scheduling: "plateau"   # was the default
    learning_rate: 3.0e-4
    clip_grad_val: 1.0
    list:
        - 1
model:
    encoder:
        hidden_size: 50
"""


@pytest.mark.parametrize("version", [1, 2])
def test_into_a_joeynmt_file_keeps_comments_and_order(export, tmp_path, version):
    (tmp_path / "joey.yaml").write_text(text := JOEY.format("de" if version == 1 else "{lang: de}"))
    config = BASE | {"schedule": "inverse_sqrt", "learning_rate": 1e-5}
    out, _ = export(config, "--to", "joeynmt", "--into", "joey.yaml", tuned=["grad_clip"])
    changed = [line.split(":")[0].strip() for line in text.splitlines() if line not in out.splitlines()]
    assert changed == ["scheduling", "learning_rate", "clip_grad_val"]
    assert "# was the default" in out
    training = yaml.safe_load(out)["training"]
    assert training["clip_grad_norm"] == 0.5
    assert training["learning_rate_min"] == 0
    assert training["learning_rate"] == 1e-5
    assert training["scheduling"] == ("noam" if version == 1 else "warmupinversesquareroot")
    assert recognize(yaml.safe_load(out)).schedule().rate(32) == pytest.approx(5e-6)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        *[("hf", "hf_args_ctc_xlsr.json"), ("deepspeed", "deepspeed_alpaca.json"), ("deepspeed", "deepspeed_csc.json")],
        *[("joeynmt", "joeynmt_v1_masakhane_pcm_en.yaml"), ("joeynmt", "joeynmt_v2.3_transformer_small.yaml")],
    ],
)
def test_real_files_keep_all_else(export, target, name):
    path = shared(f"configs/{name}")
    config = BASE | {"schedule": "inverse_sqrt" if target == "joeynmt" else "linear"}
    out, notes = export(config, "--to", target, "--into", path)
    old, new = (dotted.flatten(yaml_io.parse(text, name)[0]) for text in (path.read_text(), out))
    said_to_change = set(re.findall(r"(?m)^([\w.]+): (?:.* -> |added|removed|written out)", notes))
    changed = {key for key in old | new if old.get(key) != new.get(key)}
    assert all(any(dotted.is_within(key, named) for named in said_to_change) for key in changed)
    assert all(any(dotted.is_within(key, named) for key in changed) for named in said_to_change)
    assert out.count("#") == path.read_text().count("#")


def test_joeynmt_2_starts_one_decay_down(export):
    out, _ = export({"learning_rate": 0.01, "schedule": "exponential", "lr_decay": 0.5}, "--to", "joeynmt")
    assert yaml.safe_load(out)["training"]["learning_rate"] == 0.02
    assert recognize(yaml.safe_load(out)).schedule().rate(0) == 0.01


def test_other_trainers_key_names_are_understood(export):
    joey = {
        "training": {"scheduling": "noam", "learning_rate_factor": 2, "learning_rate_warmup": 4, "clip_grad_norm": 3}
    }
    joey["model"] = {"encoder": {"hidden_size": 16}}
    exported = json.loads(export(joey, "--to", "hf", tuned=["training.learning_rate_factor"])[0])
    assert exported == {
        "learning_rate": 0.25,
        "lr_scheduler_type": "inverse_sqrt",
        "warmup_steps": 4,
        "max_grad_norm": 3,
        "max_steps": 40,
    }
    theirs = {"learning_rate": 0.1, "lr_scheduler_type": "cosine_with_restarts", "warmup_steps": 0.1}
    assert json.loads(export(theirs, "--to", "hf")[0]) == theirs | {"seed": 0}


def test_steps_scale_warmup_and_decay(export):
    out, notes = export(BASE | {"schedule": "cosine"}, "--to", "hf", "--steps", 400)
    assert json.loads(out)["warmup_steps"] == 80
    assert json.loads(out)["max_steps"] == 400
    assert "rule of thumb" in notes
    out, _ = export(BASE | {"schedule": "exponential", "lr_decay": 0.25}, "--steps", 80, train="seq2seq")
    assert [yaml.safe_load(out)[key] for key in ("lr_decay", "max_epochs", "max_steps")] == [0.5, 8, 80]


def test_wsd_that_lacks_a_phase_goes_to_trainers_without_wsd(export):
    linear = export(BASE | {"schedule": "linear"}, "--to", "deepspeed")[0]
    assert export(BASE | {"schedule": "wsd", "decay_ratio": 0.8}, "--to", "deepspeed")[0] == linear
    constant = export({"learning_rate": 0.1, "schedule": "constant"}, "--to", "joeynmt")[0]
    assert export({"learning_rate": 0.1, "schedule": "wsd", "decay_ratio": 0}, "--to", "joeynmt")[0] == constant


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"num_decay_steps": 8}, "decay_type cosine"),
        (LINEAR_8 | {"warmup_type": "1-sqrt"}, "warmup_type 1-sqrt"),
        ({"decay_type": "linear"}, "whole number of updates as num_decay_steps"),
        (LINEAR_8 | {"num_decay_steps": 37}, "do not fit in a run of 40"),
    ],
)
def test_a_wsd_of_transformers_that_is_not_ours_is_refused_but_passed_on(export, options, words):
    config = HF_WSD | {"lr_scheduler_kwargs": options}
    assert words in export(config, "--to", "deepspeed", expect=2)[1]
    assert json.loads(export(config, "--to", "hf")[0])["lr_scheduler_kwargs"] == options


@pytest.mark.parametrize(
    "config",
    [
        {"learning_rate": 1.0, "schedule": "wsd", "warmup_steps": 4},
        *(HF_WSD | {"lr_scheduler_kwargs": written(LINEAR_8)} for written in (dict, json.dumps)),
    ],
)
def test_steps_keep_the_share_of_a_wsd_decay(export, config):
    stretched = recognize(json.loads(export(config, "--to", "hf", "--steps", 400)[0])).schedule()
    assert [stretched.rate(step) for step in (20, 40, 320, 360, 400)] == [0.5, 1, 1, 0.5, 0]


def test_arguments_survive_a_shell(export):
    out, _ = export({"learning_rate": 1e-5, "name": "a b; $(c)"}, "--to", "args")
    assert shlex.split(out)[:2] == ["--learning_rate=1e-05", "--name=a b; $(c)"]


def test_the_torch_helpers_apply_a_config_and_resume():
    weight = torch.zeros(2, requires_grad=True)
    config = {"training": {"lr": 1.0, "warmup_steps": 2, "grad_clip": 1}}
    scheduler = tuner.torch.build_scheduler(optimizer := torch.optim.SGD([weight], lr=9), config, 6)
    rates = []
    for _ in range(4):
        weight.grad = torch.tensor([3.0, 4.0])
        assert tuner.torch.clip_gradients([weight], config) == 5
        assert round(weight.grad.norm().item(), 4) == 1
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    assert rates == [0, 0.5, 1, 0.75]
    tuner.torch.build_scheduler(optimizer := torch.optim.SGD([weight]), config, 6).load_state_dict(
        scheduler.state_dict()
    )
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert tuner.torch.sum_over_ranks(torch.tensor(2.5), 3) == (2.5, 3)


@pytest.mark.parametrize(
    "config",
    [
        {"grad_clip": 0.1, "lr_decay": 0.3, "gradient_accumulation_steps": 4, "lr_scheduler_type": "cosine"},
        {"schedule": "cosine", "lr_decay": 0.3, "max_grad_norm": 0.1},
        {
            "lr_scheduler_type": "cosine_with_min_lr",
            "lr_scheduler_kwargs": '{"min_lr_rate": 0.3}',
            "max_grad_norm": 0.1,
        },
    ],
)
def test_names_from_several_trainers_all_count(export, config):
    exported = json.loads(export(config | {"learning_rate": 1.0}, "--to", "deepspeed")[0])
    assert exported["gradient_clipping"] == 0.1
    assert exported["scheduler"]["params"]["cos_min_ratio"] == 0.3


@pytest.mark.parametrize("key", sorted(set(lent_names()) - set(OWN_NAMES) | {"num_train_epochs", "output_dir"}))
@pytest.mark.parametrize("own", [{"learning_rate": 1e-3, "warmup_steps": 100}, {"warmup_ratio": 0.1, "patience": 3}])
def test_one_borrowed_key_changes_nothing_else(own, key):
    value = {"lr_scheduler_type": "cosine", "scheduling": "constant"}.get(key, 1)
    plain, borrowing = recognize(own), recognize(own | {key: value})
    added = {"schedule", "lr_decay", "lr_decay_patience"} if key == "scheduling" else {borrowing.sources.get(key)}
    assert {name: value for name, value in borrowing.settings.items() if name not in added} == {
        name: value for name, value in plain.settings.items() if name not in added
    }
    assert all(borrowing.settings[name] == value for name, value in plain.settings.items())
    assert borrowing.clip_config().grad_clip == (1 if "grad_clip" in added else 0)


def test_a_whole_config_of_a_trainer_gets_that_trainers_defaults():
    hf = recognize({"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2})
    assert hf.schedule(10).name == "linear"
    assert hf.schedule(10).peak == 5e-5
    assert hf.clip_config().grad_clip == 1
    joey = recognize({"learning_rate_warmup": 100, "batch_multiplier": 2})
    assert joey.schedule().name == "constant"
    assert joey.schedule().warmup == 0
    assert joey.schedule().peak == 5e-3
    assert recognize({"learning_rate_warmup": 100, "clip_grad_norm": 1.0}).schedule(1000).warmup == 100


def test_into_a_file_of_the_same_trainer_makes_the_schedule_equal(export, tmp_path):
    (tmp_path / "a.json").write_text('{"learning_rate": 1, "warmup_steps": 500, "lr_scheduler_type": "cosine"}')
    config = {"args": {"learning_rate": 0.1, "warmup_ratio": 0.2, "num_train_epochs": 3, "output_dir": "${trial_dir}"}}
    out, _ = export(config, "--to", "hf", "--into", "a.json", tuned=["args.warmup_ratio"])
    assert json.loads(out) == {"learning_rate": 0.1, "lr_scheduler_type": "linear", "warmup_ratio": 0.2}
    out, notes = export(config, "--to", "hf", tuned=["args.warmup_ratio"])
    assert "output_dir" not in out
    assert "output_dir" in notes


def test_settings_are_not_left_to_another_trainers_defaults(export):
    config = BASE | {"schedule": "inverse_sqrt", "grad_clip": None, "precision": "bf16"}
    out, _ = export(config, "--to", "hf", "--steps", 80, train="seq2seq")
    assert json.loads(out)["max_grad_norm"] == 0
    assert json.loads(out)["max_steps"] == 80
    assert json.loads(out)["bf16"]


@pytest.mark.parametrize("key", ["a.rate", "b.rate", "c.rate", "c.inner.rate"])
def test_a_change_does_not_reach_an_alias(key):
    text = "a: &a\n  rate: 1\n  inner: {rate: 1}\nb: *a\nc:\n  <<: *a\n"
    assert yaml.safe_load(edit(text, {key: 2})) == dotted.overlay(yaml_io.parse(text, "")[0], {key: 2})
