"""What users have written and stored must keep working."""

import dataclasses
import json
import shutil
from unittest import mock

import jsonschema
import pytest

import tuner
import tuner.hf
import tuner.lightning
import tuner.optuna
import tuner.ray
import tuner.torch
from tests.helpers.folders import Driver, contents_of
from tests.helpers.names import TEMPLATES, public_names
from tests.helpers.searches import ROOT, feed, summary_of
from tests.helpers.training import trainer_of, validations
from tuner.checkpoints.ownership import own_store
from tuner.checkpoints.retention import Retention
from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.space import yaml_io
from tuner.space.load import load_space
from tuner.space.schema import schema
from tuner.training import tasks
from tuner.training.evaluate import evaluate
from tuner.training.final_scores import Scorer


def with_nulls_for_unguarded(scores):
    """The scores of a format before 4, as a summary has them now."""
    return {name: score and score | {"dev_unguarded": None, "test_unguarded": None} for name, score in scores.items()}


def test_the_public_names_are_those_listed():
    """Add new ones to the list. Never take one out: somebody's program uses it."""
    assert set(public_names()) == set((ROOT / "tests/public_names.txt").read_text().splitlines())


def test_a_migration_that_is_cut_off_leaves_a_folder_that_opens(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/format_1", tmp_path, dirs_exist_ok=True)
    before = summarize(RunFolder.read(tmp_path / "run"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", mock.Mock(side_effect=KeyboardInterrupt))
        RunFolder.begin(tmp_path / "run", load_space(tmp_path / "space.yaml"))
    assert json.loads((tmp_path / "run/run.json").read_text())["format"] == 1
    assert summarize(RunFolder.begin(tmp_path / "run", load_space(tmp_path / "space.yaml"))) == before


def test_a_folder_of_format_2_opens_with_its_steering_its_scores_and_its_weights(tmp_path, cli):
    """A built-in task, which was steered, suspended and confirmed."""
    shutil.copytree(ROOT / "tests/format_2_scored", tmp_path, dirs_exist_ok=True)
    before = summary_of(run := tmp_path / "run")
    folder = RunFolder.read(run)
    now = json.loads(json.dumps(dataclasses.asdict(summarize(folder))))
    assert [trial.pop("metrics")["perplexity"] for trial in now["trials"]] == [one["value"] for one in before["trials"]]
    for key in ("trials", "confirmation", "dev_noise"):
        assert now[key] == before[key]
    assert now["scores"] == with_nulls_for_unguarded(before["scores"]) | {"soup": None}
    assert folder.spec.space["learning_rate"].high == 0.1

    config = tuner.load_best(run)
    assert config["data"]["dev"] == str(tmp_path / "dev.tsv")
    assert cli("report", run)[0] == 0
    kept = trainer_of(config)
    kept.restore(run / "best_checkpoint")
    perplexity = evaluate(kept.task, kept.data, "dev", kept.config)[0]["perplexity"]
    assert perplexity == pytest.approx(before["best"]["value"], rel=1e-4)


def test_a_search_of_format_2_keeps_its_result_when_a_training_outlasts_max_epochs(tmp_path):
    shutil.copytree(ROOT / "tests/format_2", tmp_path, dirs_exist_ok=True)
    driver = Driver(tmp_path / "run", tmp_path / "space.yaml")
    trial = feed(driver.search, [0.1] * 6, step=range(1, 7), total_steps=[9] * 6)
    assert (trial.state, summarize(driver.run).best.trial) == ("completed", trial.number)


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_model_of_format_2_is_known_by_its_original_in_a_remote_store(tmp_path, is_edited):
    shutil.copytree(ROOT / "tests/format_2", tmp_path, dirs_exist_ok=True)
    run = RunFolder.read(tmp_path / "run")
    run.given = run._spec = run.given.model_copy(
        update={"search": run.given.search.model_copy(update={"storage": (tmp_path / "far").as_uri()})}
    )
    store = own_store(run, print)
    for folder in (tmp_path / "run/checkpoints").iterdir():
        store.put(folder, folder.name)
    shutil.rmtree(tmp_path / "run/checkpoints")
    if is_edited:
        (tmp_path / "run/best_checkpoint/epoch").write_text("mine")
    assert Retention(run).published.is_edited() is is_edited


def test_a_training_of_format_2_goes_on_but_not_with_other_settings(tmp_path, cli):
    shutil.copytree(ROOT / "tests/format_2_trained", tmp_path, dirs_exist_ok=True)
    before = validations(tmp_path / "out")
    shutil.rmtree(tmp_path / "out/checkpoints/epoch_0003")
    config = (tmp_path / "c.yaml").read_text()
    (tmp_path / "other.yaml").write_text(config.replace("source_units: char", "source_units: char, too_long: skip"))
    as_it_began = ["--out", "out", "--set", "stop_loops=false"]
    assert "data.too_long" in cli("train", "other.yaml", *as_it_began)[2]
    assert cli("train", "c.yaml", *as_it_began, "--set", "data.too_long=refuse")[0] == 0  # a new key's default
    after = validations(tmp_path / "out")
    assert [row["perplexity"] for row in after] == pytest.approx([row["perplexity"] for row in before], rel=1e-4)
    assert not list(tmp_path.glob("out/best_checkpoint-earlier-*"))


def test_a_training_of_format_2_that_would_now_be_scored_otherwise_is_left_as_it_is(tmp_path, cli):
    shutil.copytree(ROOT / "tests/format_2_trained", tmp_path, dirs_exist_ok=True)
    before = contents_of(tmp_path / "out")
    code, _, error = cli("train", "c.yaml", "--out", "out", "--accept-changes")
    assert code == 2
    assert "stop_loops: was false" in error
    assert contents_of(tmp_path / "out") == before


def test_a_folder_of_format_3_opens_with_its_adaptive_confirmation_and_what_it_spent(tmp_path, cli):
    shutil.copytree(ROOT / "tests/format_3", tmp_path, dirs_exist_ok=True)
    before = summary_of(run := tmp_path / "run")
    now = json.loads(json.dumps(dataclasses.asdict(summarize(RunFolder.read(run)))))
    for key in ("trials", "best", "confirmation"):
        assert now[key] == before[key]
    assert now["trainings"] == before["trainings"] | {"pilots": 0}
    assert now["confirmation"]["verdict"] == "better"
    assert cli("report", run)[0] == 0


def test_a_folder_of_format_3_opens_with_its_scores_its_adapters_and_its_soup(tmp_path, cli):
    shutil.copytree(ROOT / "tests/format_3_scored", tmp_path, dirs_exist_ok=True)
    before = summary_of(run := tmp_path / "run")
    assert "Starting Ray" not in cli("run", "space.yaml", "--out", "run")[1]
    for key in ("trials", "dev_noise"):
        assert summary_of(run)[key] == before[key]
    assert summary_of(run)["scores"] == with_nulls_for_unguarded(before["scores"])
    assert summary_of(run)["best"] | {"config": None} == before["best"] | {"config": None}  # its paths have moved
    assert "Ship soup/." in summary_of(run)["conclusion"]  # that release let the test set overrule the soup
    assert not list(run.glob("*-earlier-*"))
    config = tasks.parse(tuner.load_best(run))
    for name, folder in {"best": "best_checkpoint", "soup": "soup"}.items():
        score = Scorer(config, run / folder / "adapter").dev_by_example().score
        assert score == pytest.approx(before["scores"][name]["dev"], rel=1e-4)


@pytest.mark.parametrize("fixture", ["format_4", "format_4_script", "format_4_scored"])
def test_a_folder_of_format_4_opens_with_its_pilots_and_past_runs_and_is_not_trained_again(tmp_path, cli, fixture):
    shutil.copytree(ROOT / "tests" / fixture, tmp_path, dirs_exist_ok=True)
    before = summary_of(run := tmp_path / "run")
    budget = ["--trainings", 1] if fixture == "format_4_script" else []
    code, out, _ = cli("run", "space.yaml", "--out", "run", *budget)

    assert code == 0
    assert "Starting Ray" not in out
    for key in ("trials", "pilots", "baseline", "trainings", "confirmation", "scores", "dev_noise"):
        assert summary_of(run)[key] == before[key]
    assert summary_of(run)["best"] | {"config": None} == before["best"] | {"config": None}  # its paths have moved
    assert contents_of(run / "best_checkpoint") == {
        run / "best_checkpoint" / path.name: path.read_bytes()
        for path in (ROOT / "tests" / fixture / "run/best_checkpoint").iterdir()
    }


def test_a_script_of_format_4_is_exported(tmp_path, cli):
    shutil.copytree(ROOT / "tests/format_4_script", tmp_path, dirs_exist_ok=True)
    assert "learning_rate=0.03981," in cli("export", "run", "--into", "train.py")[1]


def test_the_model_of_format_4_has_its_stated_score(tmp_path):
    shutil.copytree(ROOT / "tests/format_4_scored", tmp_path, dirs_exist_ok=True)
    config = tasks.parse(tuner.load_best(run := tmp_path / "run"))
    score = Scorer(config, run / "best_checkpoint").dev_by_example().score
    assert score == pytest.approx(summary_of(run)["scores"]["best"]["dev"])


@pytest.mark.parametrize("template", TEMPLATES)
def test_init_writes_a_valid_template_and_never_overwrites(cli, tmp_path, template):
    assert template in cli("init", "--help")[1]
    assert cli("init", template)[0] == 0
    jsonschema.validate(yaml_io.parse((tmp_path / "space.yaml").read_text(), template)[0], schema())
    assert load_space("space.yaml").spec.baseline
    (tmp_path / "space.yaml").write_text("mine")
    assert cli("init", template)[0] == 2
    assert (tmp_path / "space.yaml").read_text() == "mine"


def test_the_shipped_schema_is_current_and_catches_a_typo():
    assert json.loads((ROOT / "search_spaces/space.schema.json").read_text()) == schema()
    space = {"metric": "wer", "max_epochs": 1, "space": {"x": {"choices": [1]}}, "asha": False, "config": "own.yaml"}
    jsonschema.validate(space, schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(space | {"patiense": 1}, schema())


@pytest.mark.parametrize("fixture", ["format_1", "format_2_scored", "format_3", "format_3_scored", "format_4"])
def test_a_past_search_loads_as_a_result_and_as_a_table(fixture):
    result = tuner.load_result(ROOT / "tests" / fixture / "run")
    stored = summary_of(ROOT / "tests" / fixture / "run")
    table = result.to_dataframe().set_index("trial")
    assert list(table["state"]) == [trial["state"] for trial in stored["trials"]]
    best = table.loc[stored["best"]["trial"]]
    assert best["value"] == best[result.metric] == stored["best"]["value"]
    assert {key: best[key] for key in result.best.params} == stored["best"]["params"]
