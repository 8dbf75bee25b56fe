"""A trainer is one adapter in the registry, and every command goes by that."""

import csv
import dataclasses
import json
import subprocess
import sys

import pytest
import yaml

from tests.helpers.searches import ROOT
from tuner.space.load import load_space
from tuner.trainers import registry
from tuner.trainers.adapters import axolotl, deepspeed, huggingface, joeynmt, llamafactory, torchtune, trl
from tuner.trainers.adapters.base import Exporter, LogReader, Match, OwnKeys, Trainer
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.recipe import Recipe
from tuner.trainers.starter import Starter, rate_range
from tuner.trainers.translation import Translation

ACME_FILE = "acme_version: 1\npace: 0.01  # mine\nramp: 0\n"
ACME_LOG = "tick,loss\n10,3.0\n20,1.5\n30,2.0\n"


def match(flat):
    if "acme_version" in flat:
        return Match.FILE | Match.KEYS
    return Match.NONE


def starter(config, path, command):
    return Starter(["metric: loss", "max_epochs: 3", "space:", f"  pace: {rate_range(config['pace'])}"])


def read_recipe(flat, lent):
    settings = {"schedule": "constant", "learning_rate": flat["pace"], "warmup_steps": flat["ramp"]}
    return Recipe(settings, sources={"pace": "learning_rate", "ramp": "warmup_steps"})


def why_ignored(key, flat):
    if key == "ramp" and flat.get("no_ramp"):
        return "Acme's no_ramp turns it off."
    return None


def translate(request):
    schedule = request.schedule()
    return Translation(schedule={"pace": schedule.peak, "ramp": schedule.warmup})


def read_log(path, text):
    log = Log(path)
    for row in csv.DictReader(text.splitlines()):
        log.reach(int(row["tick"]))
        log.evaluations[log.last_step] = {"loss": float(row["loss"])}
    return log


ACME = Trainer(
    "Acme",
    match,
    own_keys=lambda config: OwnKeys(folder="home", seed="dice"),
    command=lambda config, path: "acme fit ${config}",
    starter=starter,
    read_recipe=read_recipe,
    why_ignored=why_ignored,
    exporter=Exporter("acme", translate),
    log_reader=LogReader("acme.csv", lambda text: text.startswith("tick,"), read_log),
)


@pytest.fixture
def acme(monkeypatch, tmp_path):
    """Register a made-up trainer, and write its config and its log."""
    monkeypatch.setattr(registry, "TRAINERS", [ACME, *registry.TRAINERS])
    (tmp_path / "acme.yaml").write_text(ACME_FILE)
    (tmp_path / "acme.csv").write_text(ACME_LOG)


def test_init_writes_a_space_around_a_new_trainers_file(acme, cli, tmp_path):
    cli("init", "--from", "acme.yaml")

    spec = load_space(tmp_path / "space.yaml").spec
    assert spec.command == ["acme", "fit", "${config}"]
    assert spec.baseline == {"pace": 0.01}


def test_running_a_new_trainers_file_points_to_init(acme, cli):
    _, _, error = cli("run", "acme.yaml")

    assert "is a config for Acme" in error


def test_a_new_trainer_names_the_keys_that_a_trial_needs_for_itself(acme):
    assert registry.own_keys(yaml.safe_load(ACME_FILE)) == OwnKeys(folder="home", seed="dice")


def test_a_search_of_only_a_key_that_a_new_trainer_ignores_is_refused(acme, cli, tmp_path):
    space = {"command": "echo", "metric": "loss", "max_epochs": 1, "config": {"no_ramp": True}}
    space["space"] = {"ramp": {"choices": [1, 2]}}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(space))

    code, _, error = cli("run", "s.yaml", "--dry-run")

    assert code == 2
    assert "Acme's no_ramp turns it off" in error


def test_export_writes_a_new_trainers_keys(acme, export):
    out, _ = export({"learning_rate": 0.5, "schedule": "constant", "warmup_steps": 4}, "--to", "acme")

    assert yaml.safe_load(out) == {"pace": 0.5, "ramp": 4}


def test_export_edits_a_new_trainers_file(acme, export):
    config = {"learning_rate": 0.5, "schedule": "constant", "warmup_steps": 4}

    out, _ = export(config, "--to", "acme", "--into", "acme.yaml")

    assert out == "acme_version: 1\npace: 0.5  # mine\nramp: 4\n"


def test_a_search_of_a_new_trainer_exports_to_another(acme, export):
    out, _ = export({"acme_version": 1, "pace": 0.5, "ramp": 4}, "--to", "hf", tuned=["pace"])

    exported = json.loads(out)
    assert exported["learning_rate"] == 0.5
    assert exported["lr_scheduler_type"] == "constant_with_warmup"
    assert exported["warmup_steps"] == 4


def test_inspect_finds_a_new_trainers_log_in_a_folder(acme, cli):
    _, out, _ = cli("inspect", ".")

    assert "Best loss: 1.5 at step 20." in out


def test_inspect_has_the_adapter_write_the_space_around_a_run(acme, cli, tmp_path):
    reader = dataclasses.replace(ACME.log_reader, space_around=lambda log, found: f"metric: {found.best.metric}\n")
    registry.TRAINERS[0] = dataclasses.replace(ACME, log_reader=reader)

    cli("inspect", "acme.csv", "--space", "s.yaml")

    assert (tmp_path / "s.yaml").read_text() == "metric: loss\n"


def test_inspect_offers_a_built_in_task_where_the_adapter_writes_no_space(acme, cli):
    code, _, error = cli("inspect", "acme.csv", "--space", "s.yaml")

    assert code == 2
    assert "Add --task" in error


@pytest.mark.parametrize(("command", "name"), [("export", "acme"), ("init", "Acme")])
def test_help_lists_a_new_trainer(acme, cli, command, name):
    _, out, _ = cli(command, "--help")

    assert name in out


def test_an_unknown_format_is_refused_with_the_known_ones(cli):
    code, _, error = cli("export", "run", "--to", "acme")

    assert code == 2
    assert "'acme' is not one of 'yaml', 'args', 'hydra', " in error
    assert all(f"'{name}'" in error for name in ("deepspeed", "hf", "joeynmt"))


def test_the_main_help_loads_no_adapter():
    words = [sys.executable, "-X", "importtime", "-m", "tuner", "--help"]

    imports = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=True).stderr

    assert "tuner.cli.commands" in imports
    assert "tuner.trainers" not in imports


def test_only_the_registry_imports_an_adapter():
    for path in ROOT.glob("tuner/**/*.py"):
        if path.parent.name != "adapters" and path.name != "registry.py":
            assert "tuner.trainers.adapters import" not in path.read_text(), path


@pytest.mark.parametrize(
    ("config", "module"),
    [
        ({"base_model": "m", "datasets": [], "output_dir": "o", "save_strategy": "epoch"}, axolotl),
        ({"model_name_or_path": "m", "stage": "sft", "datasets": []}, llamafactory),
        ({"model_name_or_path": "m", "dataset_name": "d", "output_dir": "o", "num_train_epochs": 1}, trl),
        ({"output_dir": "o", "num_train_epochs": 1}, huggingface),
        ({"optimizer": {"_component_": "torch.optim.AdamW"}}, torchtune),
        ({"training": {"scheduling": "plateau", "validation_freq": 5}}, joeynmt),
    ],
)
def test_a_file_goes_to_the_most_specific_trainer(config, module):
    assert registry.detect(config, Match.FILE) is module.ADAPTER


def test_one_trainers_file_may_hold_anothers_keys():
    inline = {"optimizer": {"type": "Adam", "params": {"lr": 0.1}}}
    config = {"model_name_or_path": "m", "dataset_name": "d", "deepspeed": inline}

    assert registry.detect(config, Match.FILE) is trl.ADAPTER
    assert registry.detect(config, Match.KEYS) is deepspeed.ADAPTER


def test_of_two_keys_that_name_the_schedule_the_trainers_counts():
    config = {"lr_scheduler": "cosine", "lr_scheduler_type": "linear"}

    assert registry.detect(config, Match.KEYS, Match.SCHEDULE) is huggingface.ADAPTER


def test_of_two_logs_in_a_folder_the_trainers_own_is_read(cli, tmp_path):
    (tmp_path / "trainer_log.jsonl").write_text('{"current_steps": 1, "eval_loss": 9}\n')
    (tmp_path / "trainer_state.json").write_text('{"log_history": [{"step": 1, "eval_loss": 2}]}')

    assert "Best loss: 2 at" in cli("inspect", ".")[1]


def test_a_folder_without_a_log_is_read_from_its_latest_checkpoint(cli, tmp_path):
    for step in (900, 1000):
        (tmp_path / f"checkpoint-{step}").mkdir()
        state = {"log_history": [{"step": step, "eval_loss": 2}]}
        (tmp_path / f"checkpoint-{step}/trainer_state.json").write_text(json.dumps(state))

    assert "at step 1,000" in cli("inspect", ".")[1]
