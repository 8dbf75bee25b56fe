import itertools
import json

import jiwer
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers.training import validations
from tuner.errors import InputError, Interrupted
from tuner.training import tasks, train_folder
from tuner.training.update import Updater


def test_a_run_keeps_its_best_checkpoints_and_scores_the_best(cli, config, tmp_path):
    code, out, _ = cli("train", config, "--set", "keep_checkpoints=2", "--set", "beam_size=1")
    run = tmp_path / "runs/c"
    rows, scores = validations(run), json.loads((run / "scores.json").read_text())
    order = sorted(range(1, 6), key=lambda epoch: (rows[epoch - 1]["wer"], rows[epoch - 1]["perplexity"]))
    assert code == 0
    assert {path.name for path in (run / "checkpoints").iterdir()} == {f"epoch_{e:04d}" for e in [*order[:2], 5]}
    assert scores["best_epoch"] == order[0]
    assert scores["dev"]["wer"] == rows[order[0] - 1]["wer"]
    truth = [line.split("\t")[1] for line in (tmp_path / "test.tsv").read_text().splitlines()]
    assert scores["test"]["wer"] == pytest.approx(100 * jiwer.wer(truth, (run / "test.hyp").read_text().splitlines()))
    points = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("validation/wer")
    assert [point.value for point in points] == pytest.approx([row["wer"] for row in rows])
    for words in ("epoch 2/5", " left", "tokens/s", "smoothed", "gradient norm", "hypothesis:"):
        assert words in out


def test_patience_stops_a_run_for_good(cli, config, tmp_path):
    for _ in range(2):
        _, out, _ = cli("train", config, "--set", "learning_rate=0", "--set", "patience=2")
        assert "no new best wer in 2 epochs" in out
        assert len(validations(tmp_path / "runs/c")) == 3


@pytest.mark.parametrize("keys", [["schedule=plateau", "lr_decay_patience=0"], ["validate_every=4", "precision=fp16"]])
def test_a_stopped_run_goes_on_to_the_same_curve(cli, config, tmp_path, monkeypatch, keys):
    flags = [word for key in keys for word in ("--set", key)]
    cli("train", config, "--out", "whole", *flags)
    real = Updater.update
    steps = itertools.count()

    def update(updater, *args):
        if next(steps) == 14:
            raise Interrupted(15)
        return real(updater, *args)

    with monkeypatch.context() as patch:
        patch.setattr(Updater, "update", update)
        assert cli("train", config, "--out", "cut", *flags)[0] == 143
    assert "Going on after epoch" in cli("train", config, "--out", "cut", *flags)[1]
    assert repr(validations(tmp_path / "cut")) == repr(validations(tmp_path / "whole"))


def test_another_config_does_not_overwrite_a_run(cli, config):
    cli("train", config, "--set", "max_epochs=1")
    code, _, error = cli("train", config, "--set", "max_epochs=1", "--set", "learning_rate=0.5")
    assert code == 2
    assert "learning_rate: was 0.01, now 0.5" in error


def test_a_section_that_is_switched_on_with_its_defaults_makes_another_run(configs, tmp_path):
    def claim(config):
        with train_folder.claiming(out, tasks.parse(config)):
            train_folder.checkpoint_of(out, 1).mkdir(parents=True, exist_ok=True)

    plain = configs["lm"]
    (out := tmp_path / "out").mkdir()
    claim(plain)
    with pytest.raises(InputError, match=r"lora\.rank: was not set"):
        claim(plain | {"lora": True})
    claim(plain)


def test_divergence_is_an_error(cli, config):
    code, _, error = cli("train", config, "--set", "learning_rate=1e30")
    assert code == 1
    assert "diverged" in error
