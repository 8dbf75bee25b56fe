"""Exports against DeepSpeed's and JoeyNMT's own schedulers, and what goes with a schedule."""

import importlib
import json
import logging
import runpy
import sys
import types

import pytest
import torch
import yaml

from tests.helpers.exports import BASE
from tests.helpers.searches import ROOT
from tests.helpers.training import schedule
from tuner.space import yaml_io
from tuner.space.edit import edit
from tuner.trainers.registry import recognize

TRAINERS = ROOT / ".venv/trainers"


@pytest.fixture
def trainers(monkeypatch):
    if not TRAINERS.exists():
        pytest.skip("`make test` installs them")
    monkeypatch.syspath_prepend(TRAINERS)
    joeynmt = importlib.import_module("joeynmt.builders")
    # Its schedulers' file alone: importing the package would look for compilers and accelerators.
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "deepspeed.utils", types.SimpleNamespace(logger=logging.getLogger("deepspeed")))
        return runpy.run_path(str(TRAINERS / "deepspeed/runtime/lr_schedules.py")), joeynmt


def optimizer_at(rate):
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=rate)


def deepspeed_rates(trainers, config):
    """As its engine does: the scheduler steps after each update."""
    optimizer = optimizer_at(config["optimizer"]["params"]["lr"])
    scheduler = trainers[0][config["scheduler"]["type"]](optimizer, **config["scheduler"]["params"])
    rates = []
    for _ in range(40):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    return rates


@pytest.mark.parametrize(
    "keys",
    [{"schedule": name} for name in ("constant", "linear", "cosine")]
    + [{"schedule": "cosine", "lr_decay": 0.1}, {"schedule": "linear", "lr_decay": 0.1, "start_lr": 1e-3}],
    ids=str,
)
def test_deepspeed_follows_our_rate_at_every_update_with_its_one_of_lag(export, trainers, keys):
    exported = json.loads(export(BASE | keys, "--to", "deepspeed")[0])
    ours = schedule(40, learning_rate=1e-2, warmup_steps=8, **keys)
    lags = [step <= 8 or keys["schedule"] == "linear" for step in range(40)]
    assert deepspeed_rates(trainers, exported) == pytest.approx([ours.rate(max(0, s - lags[s])) for s in range(40)])
    assert [recognize(exported).schedule(40).rate(s) for s in range(40)] == pytest.approx(
        list(map(ours.rate, range(40)))
    )


@pytest.mark.parametrize("flags", [[], ["--into", "ds.json"]], ids=str)
@pytest.mark.parametrize("kind", ["WarmupLR", "WarmupDecayLR"])
def test_a_search_over_deepspeeds_own_keys_exports_those_very_values(export, trainers, tmp_path, kind, flags):
    params = {"warmup_max_lr": 5e-4, "warmup_num_steps": 8} | ({"total_num_steps": 40} if "Decay" in kind else {})
    winner = {"optimizer": {"type": "Adam", "params": {"lr": 2e-3}}, "scheduler": {"type": kind, "params": params}}
    other = {"type": "WarmupCosineLR", "params": {"warmup_type": "linear", "cos_min_ratio": 0.5}}
    (tmp_path / "ds.json").write_text(json.dumps(winner | {"scheduler": other}, indent=2))
    tuned = ["scheduler.params.warmup_max_lr", "scheduler.params.warmup_num_steps"]
    exported = json.loads(export(winner, "--to", "deepspeed", *flags, tuned=tuned)[0])
    assert exported == winner
    assert max(deepspeed_rates(trainers, exported)) == 5e-4
    assert "along a logarithm" in export(winner, "--to", "hf", tuned=tuned, expect=2)[1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "keys",
    [
        {"schedule": "inverse_sqrt", "warmup_steps": 8},
        {"schedule": "noam", "warmup_steps": 8},
        {"schedule": "constant"},
        {"schedule": "exponential", "lr_decay": 0.5},
    ],
    ids=str,
)
def test_joeynmt_follows_our_rate_at_every_update_but_the_first(export, trainers, keys):
    training = yaml.safe_load(export({"learning_rate": 1e-2} | keys, "--to", "joeynmt")[0])["training"]
    optimizer = optimizer_at(training["learning_rate"])
    scheduler, steps_at = trainers[1].build_scheduler(training, optimizer, "min")
    rates = []
    for step in range(40):  # as its training loop does, with ten updates a pass
        if steps_at == "epoch" and step % 10 == 0:
            scheduler.step(epoch=step // 10 + 1)
        rates.append(optimizer.param_groups[0]["lr"])
        if steps_at == "step":
            scheduler.step(step)
    ours = schedule(40, 16, learning_rate=1e-2, **keys)
    decays = [step // 10 if keys["schedule"] == "exponential" else 0 for step in range(40)]
    assert rates[1:] == pytest.approx([ours.rate(step, decays[step]) for step in range(1, 40)])


@pytest.mark.parametrize(
    ("batch", "workers", "flags", "per_device"),
    [((32, 1), 4, [], (8, 1)), ((32, 2), 1, ["--devices", 8], (4, 2)), ((2, 8), 1, ["--devices", 4], (1, 4))],
)
def test_the_total_batch_is_split_over_the_devices(export, batch, workers, flags, per_device):
    config = BASE | {"batch_size": batch[0], "accumulate": batch[1]}
    keys = {"train": "seq2seq", "resources": {"workers": workers}}
    for target, name in {"hf": "per_device_train_batch_size", "deepspeed": "train_micro_batch_size_per_gpu"}.items():
        exported = json.loads(export(config, "--to", target, *flags, **keys)[0])
        assert (exported[name], exported["gradient_accumulation_steps"]) == per_device
    assert "does not divide" in export(config, "--to", "hf", "--devices", 7, expect=2, **keys)[1]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_into_changes_only_the_lines_that_it_lists(export, tmp_path, ending):
    lines = ["---", "data:", '    src:   "xx"', "training:", "    shuffle: True", "    list: [ 1,2 ]"]
    lines += ["    learning_rate:   2.0E-4   # mine", "    scheduling: 'plateau'", "    none: ~", "", "# the end", ""]
    (tmp_path / "joey.yaml").write_bytes(ending.join(lines).encode())
    config = {"training": {"scheduling": "plateau", "learning_rate": 5e-4, "batch_multiplier": 1}}
    out, notes = export(config, "--to", "joeynmt", "--into", "joey.yaml", tuned=["training.learning_rate"])
    assert out == ending.join(lines).replace("2.0E-4", "0.0005")
    assert notes == "training.learning_rate: 0.0002 -> 0.0005\n"


@pytest.mark.parametrize(
    ("text", "changes", "removals", "after"),
    [
        (
            '{\n\t"a": 1E-5,\n\t"b": [1,2]\n}',
            {"b.1": 3, "c.d": "é"},
            [],
            '{\n\t"c": {"d": "é"},\n\t"a": 1E-5,\n\t"b": [1,3]\n}',
        ),
        ('{"a": 1, "b": 2, "c": {}}', {"c.d": None}, ["a"], '{"b": 2, "c": {"d": null}}'),
        ('{\n "a": 1,\n "b": 2\n}', {}, ["b"], '{\n "a": 1\n}'),
        ("a:\nb:\n- 1\n- 2\nc: 3", {"a": 1e-5, "b": [1], "d": "no"}, [], "a: 1.0e-05\nb: [1]\nc: 3\nd: 'no'"),
        ("a:\n  b: |\n    x\n\nc: 1  # c\n", {"a.d": "u, v"}, ["c"], "a:\n  b: |\n    x\n  d: 'u, v'\n\n"),
        ("a:\n  b: 1\nc: 2\n", {}, ["a.b"], "a: {}\nc: 2\n"),
        ("é: 😀\nl:\n  - a: 1\n    b: 2\n", {"l.0.c": 3}, ["l.0.a"], "é: 😀\nl:\n  - b: 2\n    c: 3\n"),
        ("a: &r 1\nb: *r\n", {"a": 2}, [], "a: &r 2\nb: 1\n"),
    ],
)
def test_an_edit_touches_nothing_else(text, changes, removals, after):
    assert edit(text, changes, removals) == after
    assert yaml_io.parse(after, "")[0]
