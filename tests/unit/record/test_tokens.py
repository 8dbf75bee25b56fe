"""A token in a config is kept only in the config that the user takes away."""

import json
import stat
from unittest import mock

import pytest

import tuner
from tests.helpers.folders import Driver, bowl, contents_of
from tests.helpers.searches import drive, space_of, write_project
from tuner.errors import InputError
from tuner.record.events import Ended
from tuner.record.folder import progress_file
from tuner.reports.program import Continuation
from tuner.runtime.command.invocation import prepare
from tuner.runtime.driver import launch
from tuner.runtime.protocol import Assignment
from tuner.space import yaml_io
from tuner.space.load import load_space
from tuner.views.live.feed import Feed
from tuner.views.outputs import Outputs

OLD = "hf_FAKEfirst1234567890abcdefGHij"
NEW = "hf_FAKEsecond098765432zyxwvuTSrq"
PROGRAM = {"train": None, "command": "python f.py ${config}"}
PLACES = {
    "inline": lambda token: {"config": {"hub_token": token}},
    "nested": lambda token: {"config": {"loggers": [{"wandb": {"api_key": token[3:]}}]}},
    "under any name": lambda token: {"config": {"credential": token}},
    "in an address": lambda token: {"config": {"data": f"https://me:{token[3:]}@example.org/data"}},
    "a password": lambda token: {"config": {"password": f"{token[3:12]} '\"é"}},
    "a default": lambda token: {"config_defaults": {"hub_token": token}},
    "only in trials": lambda token: PROGRAM | {"only_in_trials": {"hub.token": token[3:]}},
    "a flag": lambda token: PROGRAM | {"command": f"python f.py --hub_token {token[3:]} ${{config}}"},
    "a joined flag": lambda token: PROGRAM | {"command": f"python f.py --hub-token={token[3:]} ${{config}}"},
    "a variable": lambda token: PROGRAM | {"command": f"HF_TOKEN={token[3:]} python f.py ${{config}}"},
}


def leaks_in(folder):
    return sorted(path.name for path, content in contents_of(folder).items() if b"FAKE" in content)


def is_private(path):
    return stat.S_IMODE(path.stat().st_mode) == 0o600


def searched(folder, **keys):
    """Write a project, and search it to its end without Ray."""
    file = write_project(folder, search={"trials": 2}, **keys)
    driver = Driver(folder / "runs/s", file)
    drive(driver.search, bowl)
    Outputs(driver.run, driver.retention).finish()
    return driver.run.path


@pytest.mark.parametrize("place", PLACES)
def test_a_token_is_never_shown_and_may_be_rotated(tmp_path, cli, place):
    run = searched(tmp_path, **PLACES[place](OLD))
    assert set(leaks_in(run)) <= {"best_config.yaml"}
    yaml_io.parse((run / "space.yaml").read_text(), "the copy")

    write_project(tmp_path, search={"trials": 2}, **PLACES[place](NEW))
    for command in (["run", "s.yaml", "--dry-run"], ["run", "s.yaml", "--no-dashboard"], ["status", run, "--json"]):
        code, out, error = cli(*command)
        assert code == 0, error
        assert "FAKE" not in out + error
    assert set(leaks_in(run)) <= {"best_config.yaml"}
    assert "FAKEfirst" not in (run / "best_config.yaml").read_text()

    code, _, error = cli("run", "s.yaml", "--set", "config.depth=2", "--verbose")
    assert code == 2
    assert error.endswith("learns from this one.\n")
    assert "FAKE" not in error


def test_the_config_that_is_taken_away_works_and_is_private(tmp_path, cli):
    run = searched(tmp_path, config={"hub": {"token": OLD}})
    assert is_private(run / "best_config.yaml")
    assert OLD in (run / "best_config.yaml").read_text()
    assert tuner.load_best(run)["hub"] == {"token": OLD}
    assert OLD in cli("export", run)[1]
    assert f"--hub.token={OLD}" in cli("export", run, "--to", "args", "--trial", 0)[1]
    result = tuner.load_result(run)
    assert result.best.config["hub"] == {"token": OLD}
    assert "FAKE" not in repr(result)


def test_a_config_without_a_token_is_as_readable_as_the_summary(tmp_path):
    run = searched(tmp_path, config={"eos_token": "<|im_end|>"})
    assert (run / "best_config.yaml").stat().st_mode == (run / "summary.json").stat().st_mode


def test_whoever_cannot_read_the_token_gets_a_config_without_it(tmp_path, cli):
    run = searched(tmp_path, config={"hub_token": OLD})
    (run / "best_config.yaml").unlink()
    assert "hub_token" not in tuner.load_best(run)
    _, out, notes = cli("export", run)
    assert "hub_token" not in out
    assert "hub_token is left out" in notes


@pytest.mark.parametrize("target", ["yaml", "hf"])
def test_the_users_own_file_keeps_its_own_token(tmp_path, cli, target):
    own = tmp_path / "args.yaml"
    own.write_text(f"learning_rate: 0.1\nnum_train_epochs: 1\nhub_token: {OLD}  # was {NEW}\n")
    run = searched(tmp_path, config="args.yaml", **PROGRAM)
    assert leaks_in(run) == ["best_config.yaml"]
    own.write_text(f"learning_rate: 0.1\nnum_train_epochs: 1\nhub_token: {NEW}\n")
    code, out, notes = cli("export", run, "--into", own, "--to", target)
    assert code == 0
    assert f"hub_token: {NEW}" in out
    assert "FAKE" not in notes


def test_a_token_given_by_set_is_asked_for_again(tmp_path, cli):
    run = searched(tmp_path, config={"hub_token": OLD, "x": 0.1})
    code, out, _ = cli("run", "s.yaml", "--no-dashboard", "--set", f"config.hub_token={NEW}")
    assert code == 0
    assert "FAKE" not in out
    assert 'config.hub_token="<hidden-by-tuner>"' in out
    assert leaks_in(run) == ["best_config.yaml"]
    assert tuner.load_best(run)["hub_token"] == NEW

    code, _, error = cli("run", "s.yaml", "--set", 'config.hub_token="<hidden-by-tuner>"')
    assert code == 2
    assert "config.hub_token: holds <hidden-by-tuner>" in error


def test_a_dict_gives_its_token_back_and_stores_none(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = searched(tmp_path, config={"hub_token": OLD})
    space = space_of(config={"hub_token": NEW}, search={"trials": 2})
    assert tuner.run(space, out=run, dashboard=False).best.config["hub_token"] == NEW
    assert leaks_in(run) == ["best_config.yaml"]


@pytest.mark.parametrize("config", [{}, {"hub_token": "${envvar:HF_TOKEN}"}])
def test_a_token_may_move_to_the_environment(tmp_path, cli, config):
    searched(tmp_path, config={"hub_token": OLD, "depth": 1})
    write_project(tmp_path, search={"trials": 2}, config=config | {"depth": 1})
    assert cli("run", "s.yaml", "--no-dashboard")[0] == 0


def test_a_changed_marker_token_still_refuses_a_resume(tmp_path, cli):
    searched(tmp_path, config={"hub_token": OLD, "eos_token": "<|im_end|>"})
    write_project(tmp_path, config={"hub_token": NEW, "eos_token": "</s>"})
    error = cli("run", "s.yaml")[2]
    assert "config.eos_token: was '<|im_end|>', now '</s>'" in error
    assert "hub_token" not in error


def test_a_config_file_in_a_folder_that_the_program_names_may_get_a_new_token(tmp_path, cli):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/args.yaml").write_text(f"hub_token: {OLD}\n")
    (tmp_path / "conf/other.yaml").write_text("depth: 1\n")
    searched(tmp_path, config="conf/args.yaml", train=None, command="python f.py --config-dir conf")
    assert cli("run", "s.yaml", "--no-dashboard")[0] == 0  # which takes the fingerprints
    (tmp_path / "conf/args.yaml").write_text(f"hub_token: {NEW}\n")
    assert cli("run", "s.yaml", "--no-dashboard")[0] == 0
    (tmp_path / "conf/other.yaml").write_text("depth: 2\n")
    assert "conf/other.yaml" in cli("run", "s.yaml", "--no-dashboard")[2]


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ({"config": [{"password": "FAKEword"}]}, []),
        ({"config": [{"a": "x" * 24, "hub_token": OLD}]}, []),
        ({"config": OLD}, []),
        ({"config": {"password": "FAKEword"}}, ["--set", "config.password.inner=1"]),
        ({"config": {"password": "FAKEword"}, "space": {"password": {"type": "int", "low": 1, "high": 2}}}, []),
        ({"space": {"model": {"choices": [{"token": OLD}, {"token": NEW}]}}}, []),
        ({"train": "lm", "config": {"model": "m", "data": {"train": "t"}, "hub_token": OLD}}, []),
        ({"train": "lm", "config": {"model": "m", "data": {"train": "t"}, "batch_size": OLD}}, []),
        ({"train": None, "command": ["python", "f.py", {"password": "FAKEword"}]}, []),
        ({}, ["--set", f"config.hub_token:{OLD}"]),
        ({}, ["--set", "config.db={password:FAKEword}"]),
    ],
)
def test_bad_input_is_refused_without_its_token(tmp_path, cli, keys, flags):
    code, out, error = cli("run", write_project(tmp_path, **keys), "--dry-run", "--verbose", *flags)
    assert code == 2
    assert "FAKE" not in out + error


@pytest.mark.parametrize("text", ["config: {password:FAKEword}", "- password: FAKEword", OLD])
def test_a_file_that_cannot_be_read_is_refused_without_its_token(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError) as refusal:
        tuner.run(tmp_path / "s.yaml")
    assert "FAKE" not in str(refusal.value)


def test_a_ray_jobs_copy_of_the_config_is_private(tmp_path):
    upload = tmp_path / "runtime_resources/working_dir_files/upload"
    file = write_project(upload, config="args.yaml")
    (upload / "args.yaml").write_text(f"hub_token: {OLD}\n")
    run = Driver(tmp_path / "run", file).run.path
    assert leaks_in(run) == ["args.yaml"]
    assert is_private(run / "job_files/args.yaml")
    assert not is_private(upload / "args.yaml")


def job_of(folder, run):
    return launch._job_of(load_space(folder / "s.yaml"), run, None)


def invocation_of(job, trial):
    (job.run_path / "trials").mkdir(exist_ok=True)
    own = job.run_path / "trials" / trial.name
    return prepare(job, Assignment(trial.id, trial.params, None), 0, own, job.folder)


def test_a_program_gets_the_new_token_and_keeps_its_folder(tmp_path):
    digests = set()
    for token, depth in [(OLD, 1), (NEW, 1), (NEW, 2)]:
        command = f"python f.py ${{config}} --hf_token {token}"
        file = write_project(tmp_path, train=None, command=command, config={"hub_token": token, "depth": depth, "x": 0})
        driver = Driver(tmp_path / f"runs/{token[-2:]}{depth}", file)
        invocation = invocation_of(job_of(tmp_path, driver.run), driver.search.next())
        assert invocation.words[-1] == token
        assert token in (tmp_path / invocation.words[2]).read_text()
        assert leaks_in(driver.run.path) == []
        digests.add(invocation.digest)
    assert len(digests) == 2


@pytest.fixture
def format_3(tmp_path):
    """A run folder with a token wherever release 2.0.0 left one, and a trial that was cut off."""
    keys = PROGRAM | {"config": {"hub_token": OLD}, "asha": False}
    path = searched(tmp_path, **keys)
    driver = Driver(path, write_project(tmp_path, search={"trials": 4}, **keys))
    driver.run.record.add(Ended(driver.search.next().id, "failed", f"401 for {OLD[:20]}"))
    driver.search.report(trial := driver.search.next(), {"wer": 9})
    for name in ("run.json", "summary.json", "space.yaml"):
        text = (path / name).read_text().replace("<hidden-by-tuner>", OLD)
        (path / name).write_text(text.replace('"format": 4', '"format": 3'))
    events = path / "events.jsonl"
    events.write_text(events.read_text().replace('"event": "open"', '"event": "open", "format": 3'))
    for name in ("logs/trial_0000.log", "trials/trial_0000.yaml", "trials.csv", "report.html", "optuna.log"):
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(f"--hub_token={OLD}\n")
    progress_file(driver.run.trial_dir(trial)).write_text(json.dumps(["a digest of the token too", [[[1, 8], 9]]]))
    (path / "best_config.yaml").chmod(0o644)
    return path


def test_a_folder_of_format_3_is_read_without_showing_its_token(format_3, cli):
    before = contents_of(format_3)
    feed = Feed(format_3)
    shown = [cli("status", format_3), cli("status", format_3, "--json"), feed.news("", 0), feed.log("trial_0000", 0)]
    assert "401 for" in str(shown)
    assert "FAKE" not in str(shown)
    assert tuner.load_best(format_3)["hub_token"] == OLD
    assert contents_of(format_3) == before
    cli("report", format_3)
    assert "report.html" not in leaks_in(format_3)


def test_a_folder_of_format_3_is_cleaned_as_it_is_taken_up(format_3, tmp_path):
    trials = tuner.load_result(format_3).trials
    Driver(format_3, write_project(tmp_path, search={"trials": 4}, asha=False, config={"hub_token": NEW}, **PROGRAM))
    assert leaks_in(format_3) == ["best_config.yaml"]
    assert is_private(format_3 / "best_config.yaml")
    assert tuner.load_result(format_3).trials == trials


def test_a_program_that_format_3_cut_off_keeps_its_folder(format_3, tmp_path):
    driver = Driver(format_3, tmp_path / "s.yaml")
    folder = driver.run.trial_dir(driver.run.record.trials[-1])
    folder.mkdir()
    (folder / "weights").touch()
    continuation = Continuation(mock.Mock(), folder, "a digest without the token")
    continuation.begin(epochs=1)
    assert continuation.is_resumed


def test_a_folder_of_format_3_is_cleaned_also_when_its_search_starts_over(format_3, tmp_path):
    events = (format_3 / "events.jsonl").read_text()
    (format_3 / "events.jsonl").write_text(events.replace('"state": "completed"', '"state": "failed"'))
    file = write_project(tmp_path, asha=False, config={"hub_token": NEW, "mended": True}, **PROGRAM)
    assert Driver(format_3, file).run.record.trials == []
    assert leaks_in(format_3) == ["best_config.yaml"]
