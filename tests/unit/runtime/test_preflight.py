import pytest

from tests.helpers.searches import ROOT, write_project

RATE = {"learning_rate": {"type": "float", "low": 1e-4, "high": 1e-2}}


def refused(cli, tmp_path, *args, **keys):
    code, _, error = cli("run", write_project(tmp_path / "project", *args, **keys))
    assert code == 2
    assert not (tmp_path / "runs").exists()
    assert "s.yaml:" in error
    assert "Traceback" not in error
    return error


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import not_there", "does not import: ModuleNotFoundError: No module named 'not_there' ("),
        ("def trian(config): pass", "has no function 'train'. Did you mean 'trian'?"),
        ("def train(a, b): pass", "must take one argument"),
        ("def train(:", "SyntaxError"),
        ("tuner.run('s.yaml')", "if __name__"),
    ],
)
def test_a_function_that_cannot_run(cli, tmp_path, code, words):
    assert words in refused(cli, tmp_path, code)


@pytest.mark.parametrize(
    ("config", "space", "words"),
    [
        ({"warmup_step": 3}, RATE, "config.warmup_step: unknown key. Did you mean 'warmup_steps'?"),
        ({}, {"learning_rat": {"choices": [1]}}, "space.learning_rat: unknown key"),
        (
            {},
            {"warmup_steps": {"type": "int", "low": 1, "high": 25}},
            "space.warmup_steps: a warmup of 25 is longer than the run, which has 24",
        ),
        ({}, {"warmup_steps": {"type": "float", "low": 1, "high": 9}}, "space.warmup_steps: takes whole numbers"),
        ({}, {"warmup_steps": {"choices": [1, 20]}, "batch_size": {"choices": [16, 32]}}, "which has 12 updates"),
        ({"schedule": "constant"}, {"lr_decay": {"choices": [0.1, 1]}}, "the constant schedule ignores it"),
        ({"data": {"train": "nope.tsv", "dev": "../dev.tsv"}}, RATE, "config.data.train: no such file"),
        (
            {"data": {"train": {"source": "../train.tsv", "target": "../dev.tsv"}, "dev": "../dev.tsv"}},
            RATE,
            "has 96 lines but",
        ),
        ({"data": {"train": "f.py", "dev": "../dev.tsv"}}, RATE, "f.py:1: expected a source, a tab and a target"),
    ],
)
def test_settings_that_a_built_in_task_cannot_use(cli, tmp_path, parallel_text, config, space, words):
    assert words in refused(cli, tmp_path, train="seq2seq", config=parallel_text | config, space=space)


@pytest.mark.parametrize("key", ["gpus", "cpus", "workers"])
def test_too_many_resources_stop_a_run_and_only_warn_a_dry_run(cli, tmp_path, key):
    assert f"resources.{key}: a trial needs 999" in refused(cli, tmp_path, resources={key: 999})
    code, out, _ = cli("run", "project/s.yaml", "--dry-run")
    assert code == 0
    assert "Warning" in out


def test_a_dry_run_shows_the_rungs_and_the_cost(cli, tmp_path):
    settings = ("--trials", 10, "--set", "confirm.top=2", "--set", "search.trainings=null")
    code, out, _ = cli("run", ROOT / "search_spaces/quickstart.yaml", "--dry-run", *settings)
    assert code == 0
    for words in ("1.5, 3, 6 epochs of progress", "at most 19 trainings (228 epochs)", "at most 10"):
        assert words in out
    assert not list(tmp_path.iterdir())
