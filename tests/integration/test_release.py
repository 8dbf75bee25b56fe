"""What users have written and stored must keep working."""

import dataclasses
import json
import shlex
import shutil
import subprocess
import sys

import pytest

import tuner
import tuner.hf
import tuner.lightning
import tuner.optuna
import tuner.ray
import tuner.torch
from tests.helpers.folders import contents_of
from tests.helpers.searches import ROOT, run_tuner, summary_of
from tuner import result
from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.space import yaml_io
from tuner.space.load import load_space


def as_in_format_2(trials):
    return [{key: value for key, value in trial.items() if key != "metrics"} for trial in trials]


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
    assert as_in_format_2(after["trials"])[:-1] == before["trials"][:-1]
    assert after["trials"][-1]["epochs"] == 4
    assert after["confirmation"]["verdict"] == "better"
    assert (run / "best_checkpoint/epoch").read_text() == str(after["best"]["epoch"])


def test_a_folder_of_format_2_opens_with_its_paused_trial_and_its_crash(tmp_path, cli, one_ray):
    shutil.copytree(ROOT / "tests/format_2", tmp_path, dirs_exist_ok=True)
    result = summarize(RunFolder.read(run := tmp_path / "run"))
    assert as_in_format_2(json.loads(json.dumps(dataclasses.asdict(result)))["trials"]) == summary_of(run)["trials"]
    assert [trial.state for trial in result.trials] == ["completed", "completed", "paused", "failed", "running"]
    assert cli("report", run)[0] == 0
    assert "1 trial crashed on every try" in (run / "report.html").read_text()
    assert "paused" in cli("status", run)[1]
    run_tuner("run", "space.yaml", "--out", run, "--no-dashboard", cwd=tmp_path, env=one_ray)
    assert [trial["state"] for trial in summary_of(run)["trials"][2:]] == ["pruned", "failed", "completed"]


def test_a_built_in_search_of_format_2_goes_on_where_it_trains_as_it_did(tmp_path, one_ray):
    shutil.copytree(ROOT / "tests/format_2_scored", tmp_path, dirs_exist_ok=True)
    words = ["run", "space.yaml", "--out", "run", "--no-dashboard", "--trials", 6, "--set", "confirm=false"]
    run_tuner(*words, cwd=tmp_path, env=one_ray)
    assert len(summary_of(tmp_path / "run")["trials"]) == 6


def test_a_built_in_search_of_format_2_is_left_as_it_is_where_its_data_may_be_read_otherwise(tmp_path, cli):
    shutil.copytree(ROOT / "tests/format_2_scored", tmp_path, dirs_exist_ok=True)
    (tmp_path / "run/inputs.json").unlink()  # so that the header counts as the one that the search had
    (tmp_path / "train.tsv").write_text("target_text\tsource_text\n" + (tmp_path / "train.tsv").read_text())
    before = contents_of(tmp_path / "run")
    code, _, error = cli("run", "space.yaml", "--out", "run")
    assert code == 2
    assert "search.warm_start" in error
    assert contents_of(tmp_path / "run") == before


def test_a_suggested_command_runs_where_the_environment_is_not_active(cli, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    words = shlex.split(cli("init", "own_function")[1].partition("then: ")[2])
    assert "learning_rate" in subprocess.check_output([*words, "--dry-run"], text=True)


def test_the_example_function_runs_outside_a_search(cli, tmp_path):
    cli("init", "own_function")
    (tmp_path / "runs/space").mkdir(parents=True)
    (tmp_path / "runs/space/best_config.yaml").write_text(yaml_io.dump(load_space("space.yaml").spec.trial_config({})))
    subprocess.run([sys.executable, "own_function.py"], check=True)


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
    assert code == 2
    assert f'pip install ".[{extra}]"' in error
