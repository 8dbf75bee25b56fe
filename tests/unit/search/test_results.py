"""Searches that once ended with a wrong result, or lost something of value. None needs Ray."""

import itertools
import json
import math
import random

import pytest

import tuner
from tests.helpers.folders import Driver
from tests.helpers.searches import feed, search_of, summary_of
from tuner.errors import InputError
from tuner.runtime.driver.shared_folders import SharedFolders
from tuner.views.outputs import Outputs

GRID = {"config": {"x": 0}, "space": {"x": {"choices": [0, 1, 2, 3, 4]}}, "max_epochs": 1}
_names = itertools.count()


def searched(folder, report_of, search=None, torch_seed=lambda seed: None, **keys):
    """Run a search of one epoch a trial to its end. Each checkpoint holds its trial's x."""
    driver = Driver(folder, search={"sampler": "grid"} | (search or {}), **GRID | keys)
    outputs = Outputs(driver.run, driver.retention)
    while trial := driver.search.next():
        x = trial.params["x"]
        saved = driver.save(f"{x}-{next(_names)}")
        driver.search.report(trial, report_of(x, trial.seed), saved, torch_seed=torch_seed(trial.seed))
        driver.search.finish(trial)
    return outputs.finish()


def test_a_tie_has_the_results_written_at_once_only_if_it_changes_the_winner(tmp_path):
    driver = Driver(tmp_path, search={"sampler": "grid"}, **GRID | {"config": {}})
    Outputs(driver.run, driver.retention)
    trials = [driver.search.next() for _ in range(4)]
    written = []
    for number, report in [(1, {"loss": 2}), (2, {"loss": 2}), (0, {"loss": 2}), (3, {"loss": 1})]:
        driver.search.report(trials[number], report | {"wer": 5, "other": number})
        driver.search.finish(trials[number])
        summary = summary_of(tmp_path)
        written.append((summary["best"]["trial"], summary["epochs_trained"]))
    assert written == [(1, 1), (1, 1), (0, 3), (3, 4)]


def x_in(folder):
    return int((folder / "weights").read_text().partition("-")[0])


def stored(folder):
    return {x_in(path) for path in folder.glob("checkpoints/*")}


def noise(x, seed):
    return random.Random(f"{x} {seed}").gauss(0, 0.05)


def test_confirmation_keeps_counting_after_a_plain_rerun(tmp_path):
    def report_of(x, seed):
        return {"wer": 0.5 if x == 1 and seed is None else 1 + x + noise(x, seed)}

    assert searched(tmp_path, report_of, {"trials": 2}).best.params == {"x": 1}
    confirmed = searched(tmp_path, report_of, {"trials": 2}, confirm={"max_seeds": 10})
    for confirm in (None, {}, {"seeds": 2}):
        result = searched(tmp_path, report_of, {"trials": 2}, confirm=confirm)
        assert result.best.params == {"x": 0}
        assert x_in(tmp_path / "best_checkpoint") == 0
        assert result.confirmation == confirmed.confirmation


def lucky_latecomers(x, seed):
    return {"wer": noise(x, seed) + (8 if x == 1 else 7.5 if x > 1 and seed is None else 10 + x / 10)}


def test_a_confirmed_config_stays_a_contender_when_the_search_is_extended(tmp_path):
    assert searched(tmp_path, lucky_latecomers, {"trials": 2}, confirm={}).confirmation.verdict == "better"
    result = searched(tmp_path, lucky_latecomers, {"trials": 5}, confirm={})
    assert result.best.params == {"x": 1}
    assert result.confirmation.verdict == "better"
    assert {run.trial for run in result.confirmation.runs} == {0, 1, 2, 3, 4}
    assert x_in(tmp_path / "best_checkpoint") == 1
    assert result.best.checkpoint_seed is None


def test_an_unconfirmed_latecomer_is_named_and_does_not_replace_a_confirmed_config(tmp_path):
    searched(tmp_path, lucky_latecomers, {"trials": 2}, confirm={})
    result = searched(tmp_path, lucky_latecomers, {"trials": 3})
    assert result.best.params == {"x": 1}
    assert "but has not been confirmed. Its checkpoint is checkpoints/2-" in result.conclusion


@pytest.mark.parametrize("jitter", [0, 1e-6])
def test_runs_that_ignore_their_seed_prove_nothing(tmp_path, jitter):
    def report_of(x, seed):
        return {"wer": 20 - x + jitter * noise(x, seed)}

    result = searched(tmp_path, report_of, confirm={"max_seeds": 10})
    assert result.confirmation.verdict == "unclear"
    assert result.best.params == {"x": 0}
    assert "the seed did nothing" in result.conclusion
    assert max(run.seed for run in result.confirmation.runs) == 3


ONE_SEED = [7.105149, 7.104989, 7.105149, 7.105060]  # about as the losses of one seed differ on a GPU
FOUR_SEEDS = [7.105149, 7.071920, 7.061551, 7.090043]


@pytest.mark.parametrize("confirm", [True, {"seeds": 3}])
@pytest.mark.parametrize("has_loss", [False, True])
@pytest.mark.parametrize(
    ("losses", "gain", "torch_seed", "verdict"),
    [
        (ONE_SEED, 0.03, lambda seed: 42, "unclear"),
        (ONE_SEED, 0.03, lambda seed: seed or 0, "better"),
        (FOUR_SEEDS, 1, lambda seed: 42, "better"),
    ],
    ids=["a fixed seed", "seeds that matter little", "a fixed seed for evaluation alone"],
)
def test_a_gpus_rounding_does_not_pass_for_fresh_seeds(tmp_path, confirm, has_loss, losses, gain, torch_seed, verdict):
    def report_of(x, seed):
        loss = losses[(seed or 0) % 4] - gain * (x == 1)
        return {"wer": math.exp(loss)} | ({"loss": loss} if has_loss else {})

    result = searched(tmp_path, report_of, {"trials": 2}, torch_seed, confirm=confirm)
    assert result.confirmation.verdict == verdict
    assert result.best.params == {"x": int(verdict == "better")}
    assert ("the seed did nothing" in result.conclusion) is (verdict == "unclear")


def test_a_count_that_ties_on_every_seed_is_no_ignored_seed_if_the_loss_moves(tmp_path):
    result = searched(tmp_path, lambda x, seed: {"wer": 20 - 4 * x, "loss": 1 + noise(x, seed)}, confirm={"seeds": 5})
    assert result.confirmation.verdict == "better"
    assert result.best.params == {"x": 4}


@pytest.mark.parametrize("held_out", ["eval_loss", "val/loss", "dev_perplexity"])
def test_a_tie_goes_by_the_held_out_loss(tmp_path, held_out):
    result = searched(
        tmp_path, lambda x, seed: {"wer": 5, "loss": 9 - x, "perplexity": 9 - x, held_out: abs(x - 2) + 1}
    )
    assert result.best.params == {"x": 2}


def test_a_tie_between_epochs_goes_by_the_held_out_loss():
    assert feed(search_of(), [5, 5, 5, 6], eval_loss=[3, 1, 2, 0]).best_epoch == 2


def test_a_link_in_place_of_best_checkpoint_is_removed_and_its_model_stays(tmp_path):
    searched(tmp_path / "run", lambda x, seed: {"wer": 9 - x}, {"trials": 1})
    (tmp_path / "run/best_checkpoint").symlink_to((tmp_path / "run/best_checkpoint").rename(tmp_path / "moved"))
    searched(tmp_path / "run", lambda x, seed: {"wer": 9 - x})
    assert x_in(tmp_path / "moved") == 0
    assert x_in(tmp_path / "run/best_checkpoint") == 4


def test_the_ending_gives_the_score_of_a_checkpoint_from_another_epoch(tmp_path):
    driver = Driver(tmp_path / "run", constraints={"size": {"max": 2}})
    trial = driver.search.next()
    for epoch, wer in enumerate([5, 1, 7, 8], 1):
        driver.search.report(trial, {"wer": wer, "size": epoch}, driver.save("fourth") if epoch == 4 else None)
    driver.search.finish(trial)
    result = Outputs(driver.run, driver.retention).finish()
    assert result.best.value == 1
    assert result.best.checkpoint_epoch == 4
    assert result.best.checkpoint_value == 8
    assert "holds its epoch 4, with wer 8; there its size is 4, and must be at most 2" in result.conclusion


@pytest.mark.parametrize(
    "end",
    [
        lambda search, trial: search.stop(trial, "a person"),
        lambda search, trial: search.fail(trial, "the upload failed"),
        lambda search, trial: search.report(trial, {"wer": math.nan}),
    ],
)
def test_a_better_trial_that_is_left_out_keeps_its_checkpoint_and_is_named(tmp_path, end):
    driver = Driver(tmp_path / "run", search={"keep_checkpoints": 1})
    driver.train("finished", 2)
    trial = driver.search.next()
    driver.search.report(trial, {"wer": 1}, driver.save("better"))
    end(driver.search, trial)
    conclusion = Outputs(driver.run, driver.retention).finish().conclusion
    assert "Trial 1 reached wer 1 at epoch 1, but is left out" in conclusion
    assert conclusion.endswith("Its checkpoint is checkpoints/better.")
    assert driver.store.names() == {"finished", "better"}
    driver.train("best", 0.5)
    assert driver.store.names() == {"best"}


def test_every_trial_on_the_front_keeps_its_checkpoint(tmp_path):
    keys = {"tradeoff": {"metric": "speed", "mode": "max"}}
    result = searched(tmp_path, lambda x, seed: {"wer": x, "speed": x % 4}, {"keep_checkpoints": 1}, **keys)
    assert stored(tmp_path) == {0, 1, 2, 3}
    assert "The front also has trials 1, 2 and 3." in result.conclusion


def test_the_users_changes_survive_and_never_reach_the_store(tmp_path):
    def report_of(x, seed):
        return {"wer": 9 - x}

    searched(tmp_path, report_of, {"trials": 2})
    with (tmp_path / "best_checkpoint/weights").open("a") as file:
        file.write(" tuned")
    (tmp_path / "best_checkpoint/README.md").write_text("card")
    (tmp_path / "best_config.yaml").write_text("x: mine")
    searched(tmp_path, report_of, {"trials": 2})
    assert (tmp_path / "best_checkpoint/weights").read_text().endswith("tuned")
    assert not any("tuned" in path.read_text() for path in tmp_path.glob("checkpoints/*/weights"))
    assert [path.read_text() for path in tmp_path.glob("best_config-earlier-*.yaml")] == ["x: mine"]
    searched(tmp_path, report_of, {"trials": 5})
    assert [path.read_text() for path in tmp_path.glob("best_checkpoint-earlier-*/README.md")] == ["card"]
    assert x_in(tmp_path / "best_checkpoint") == 4
    assert len(list(tmp_path.glob("best_checkpoint*"))) == 2


def test_the_files_follow_the_winner_at_once_and_need_no_summary(tmp_path, cli):
    driver = Driver(tmp_path / "run")
    outputs = Outputs(driver.run, driver.retention)
    driver.train("first", 2)
    outputs.finish()
    driver.train("second", 1)
    assert (tmp_path / "run/best_checkpoint/weights").read_text() == "second"
    assert "Trial 1 has wer" in (tmp_path / "run/report.html").read_text()
    (tmp_path / "run/summary.json").write_text(json.dumps({"best": {"trial": 0}}))
    (tmp_path / "run/best_config.yaml").write_text("x: stale")
    assert tuner.load_best(tmp_path / "run")["x"] == driver.run.record.trials[1].params["x"]
    Driver(tmp_path / "run")
    assert (tmp_path / "run/best_checkpoint/weights").read_text() == "second"


def test_only_attempts_that_ran_side_by_side_are_suspects_of_a_shared_folder():
    search, folders = search_of(), SharedFolders()
    alone, first, second = (search.next() for _ in range(3))
    folders.begin(alone)
    assert not folders.is_shared(alone, "ckpt")
    folders.end(alone)
    for trial in (first, second):
        folders.begin(trial)
    assert folders.is_shared(first, "ckpt")
    assert folders.take_suspects() == {first: 0, second: 0}
    assert folders.take_suspects() == {}


@pytest.mark.parametrize(
    ("key", "choices", "metric"),
    [
        ("data.vocab_size", [8, 100], "perplexity"),
        ("data.dev_limit", [5, 20], "wer"),
        ("bleu_tokenizer", ["13a", "char"], "bleu"),
    ],
)
def test_a_key_that_changes_what_the_metric_measures_cannot_be_searched(parallel_text, key, choices, metric):
    space = {"train": "seq2seq", "metric": metric, "max_epochs": 1, "config": parallel_text}
    with pytest.raises(InputError, match=f"{key}: changes what {metric} measures"):
        tuner.run(space | {"space": {key: {"choices": choices}}})
