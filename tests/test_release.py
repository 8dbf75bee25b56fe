"""What users have written and stored must keep working."""

import dataclasses
import inspect
import json
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import jsonschema
import pytest
import typer

import tuner
import tuner.hf
import tuner.lightning
import tuner.optuna
import tuner.ray
import tuner.torch
from tests.conftest import ROOT, run_tuner, summary_of
from tests.test_trainer import trainer_of
from tuner import result
from tuner.cli.commands import app
from tuner.record.folder import RunFolder
from tuner.search.outcome import summarize
from tuner.space import yaml_io
from tuner.space.document import _models_in
from tuner.space.load import load_space
from tuner.space.schema import schema
from tuner.space.spec import Spec
from tuner.training import tasks
from tuner.training.evaluate import evaluate

TEMPLATES = sorted(path.stem for path in ROOT.glob("search_spaces/*.yaml"))


def keys_of(model, prefix):
    for name, field in model.model_fields.items():
        yield f"{prefix}{name}"
        for inner in _models_in(field.annotation):
            yield from keys_of(inner, f"{prefix}{name}.")


def public_names():
    for module in (tuner, tuner.torch, tuner.hf, tuner.lightning, tuner.optuna, tuner.ray):
        for name in module.__all__:
            value = getattr(module, name)
            arguments = inspect.signature(value).parameters if inspect.isfunction(value) else {}
            yield f"python {module.__name__}.{name}"
            for index, argument in enumerate(arguments.values()):
                position = f" at {index}" * (argument.kind is argument.POSITIONAL_OR_KEYWORD)
                yield f"python {module.__name__}.{name}({argument.name}{position})"
    for kind in filter(dataclasses.is_dataclass, vars(result).values()):
        yield from (f"result {kind.__name__}.{field.name}" for field in dataclasses.fields(kind))
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"flag {name} {flag}" for parameter in command.params for flag in parameter.opts)
    yield from keys_of(Spec, "key ")
    yield from (f"template {name}" for name in TEMPLATES)
    for task in tasks.NAMES:
        yield from keys_of(tasks._module(task, "data").Config, f"{task} ")


def test_the_public_names_are_those_listed():
    """Add new ones to the list. Never take one out: somebody's program uses it."""
    assert set(public_names()) == set((ROOT / "tests/public_names.txt").read_text().splitlines())


def test_a_folder_of_format_1_is_opened_reported_exported_and_resumed(tmp_path, cli, one_ray):
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    before = summary_of(run := tmp_path / "run")
    assert tuner.load_best(run) == before["best"]["config"]
    assert "cut off" in cli("status", run)[1]
    assert cli("report", run)[0] == 0
    assert json.loads(cli("export", run, "--to", "hf")[1])["learning_rate"] == before["best"]["params"]["learning_rate"]
    out = run_tuner("run", "space.yaml", "--out", run, "--no-dashboard", cwd=tmp_path, env=one_ray).stdout
    after = summary_of(run)
    assert "goes on after epoch 2" in out
    assert json.loads((run / "run.json").read_text())["format"] == after["format"] == result.FORMAT
    assert (run / "events.jsonl").read_bytes().startswith((ROOT / "tests/format_1/run/events.jsonl").read_bytes())
    assert after["trials"][:-1] == before["trials"][:-1]
    assert (after["trials"][-1]["epochs"], after["confirmation"]["verdict"]) == (4, "better")
    assert (run / "best_checkpoint/epoch").read_text() == str(after["best"]["epoch"])


def test_a_migration_that_is_cut_off_leaves_a_folder_that_opens(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    before = summarize(RunFolder.read(tmp_path / "run"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", mock.Mock(side_effect=KeyboardInterrupt))
        RunFolder.begin(tmp_path / "run", load_space(tmp_path / "space.yaml"))
    assert json.loads((tmp_path / "run/run.json").read_text())["format"] == 1
    assert summarize(RunFolder.begin(tmp_path / "run", load_space(tmp_path / "space.yaml"))) == before


def test_a_folder_of_format_2_opens_with_its_paused_trial_and_its_crash(tmp_path, cli, one_ray):
    shutil.copytree(ROOT / "tests/format_2", tmp_path, dirs_exist_ok=True)
    result = summarize(RunFolder.read(run := tmp_path / "run"))
    assert json.loads(json.dumps(dataclasses.asdict(result)))["trials"] == summary_of(run)["trials"]
    assert [trial.state for trial in result.trials] == ["completed", "completed", "paused", "failed", "running"]
    assert (cli("report", run)[0], "paused" in cli("status", run)[1]) == (0, True)
    run_tuner("run", "space.yaml", "--out", run, "--no-dashboard", cwd=tmp_path, env=one_ray)
    assert [trial["state"] for trial in summary_of(run)["trials"][2:]] == ["pruned", "failed", "completed"]


def test_a_folder_of_format_2_opens_with_its_steering_its_scores_and_its_weights(tmp_path, cli):
    """A built-in task, which was steered, suspended and confirmed."""
    shutil.copytree(ROOT / "tests/format_2_scored", tmp_path, dirs_exist_ok=True)
    before = summary_of(run := tmp_path / "run")
    folder = RunFolder.read(run)
    now = json.loads(json.dumps(dataclasses.asdict(summarize(folder))))
    for key in ("trials", "confirmation", "scores", "dev_noise"):
        assert now[key] == before[key]
    assert folder.spec.space["learning_rate"].high == 0.1

    config = tuner.load_best(run)
    assert config["data"]["dev"] == str(tmp_path / "dev.tsv")
    assert cli("report", run)[0] == 0
    kept = trainer_of(config)
    kept.restore(run / "best_checkpoint")
    perplexity = evaluate(kept.task, kept.data, "dev", kept.config)[0]["perplexity"]
    assert perplexity == pytest.approx(before["best"]["value"], rel=1e-4)


@pytest.mark.parametrize("template", TEMPLATES)
def test_init_writes_a_valid_template_and_never_overwrites(cli, tmp_path, template):
    assert template in cli("init", "--help")[1]
    assert cli("init", template)[0] == 0
    jsonschema.validate(yaml_io.parse((tmp_path / "space.yaml").read_text(), template)[0], schema())
    assert load_space("space.yaml").spec.baseline
    (tmp_path / "space.yaml").write_text("mine")
    assert (cli("init", template)[0], (tmp_path / "space.yaml").read_text()) == (2, "mine")


def test_a_suggested_command_runs_where_the_environment_is_not_active(cli, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    words = shlex.split(cli("init", "own_function")[1].partition("then: ")[2])
    assert "learning_rate" in subprocess.check_output([*words, "--dry-run"], text=True)


def test_the_example_function_runs_outside_a_search(cli, tmp_path):
    cli("init", "own_function")
    (tmp_path / "runs/space").mkdir(parents=True)
    (tmp_path / "runs/space/best_config.yaml").write_text(yaml_io.dump(load_space("space.yaml").spec.trial_config({})))
    subprocess.run([sys.executable, "own_function.py"], check=True)


def test_the_shipped_schema_is_current_and_catches_a_typo():
    assert json.loads((ROOT / "search_spaces/space.schema.json").read_text()) == schema()
    space = {"metric": "wer", "max_epochs": 1, "space": {"x": {"choices": [1]}}, "asha": False, "config": "own.yaml"}
    jsonschema.validate(space, schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(space | {"patiense": 1}, schema())


@pytest.mark.parametrize(
    ("template", "extra"), [("quickstart", "examples"), ("whisper", "asr"), ("language_model", "hf")]
)
def test_a_missing_extra_gives_its_install_command(cli, tmp_path, monkeypatch, template, extra):
    cli("init", template)
    (tmp_path / "data").mkdir()
    for name in ("train.jsonl", "dev.jsonl", "train.txt", "dev.txt"):
        (tmp_path / "data" / name).touch()
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    code, _, error = cli("run", "space.yaml", "--set", "config.data.train_limit=77")
    assert (code, f'pip install ".[{extra}]"' in error) == (2, True)
