"""A trial that goes on from any epoch's checkpoint has the curve of one that never stopped."""

import shutil

import pytest
import torch
import transformers

from tests import tiny
from tests.conftest import curve_of
from tests.test_asr import asr, models  # noqa: F401
from tests.test_lm import lm  # noqa: F401
from tuner import session
from tuner.training.trainer import train


class Recorder:
    """Stands where a search does: it keeps each report and checkpoint."""

    def __init__(self, folder, start=None):
        self.folder = folder
        self.start = start
        self.reports = []
        self.checkpoints = []

    def report(self, metrics, checkpoint):
        self.reports.append(metrics)
        if checkpoint:
            self.checkpoints.append(shutil.copytree(checkpoint, self.folder / str(len(self.reports))))

    def last_checkpoint(self):
        return self.start

    def drafts_folder(self):
        return None


def recorded(config, folder, start=None):
    with session.use(recorder := Recorder(folder, start)):
        train(config)
    return recorder


def conformer(folder):
    """A CTC model with batch norm, whose statistics are buffers."""
    tiny.wav2vec2(folder)
    sizes = transformers.AutoConfig.from_pretrained(folder).to_diff_dict()
    del sizes["model_type"], sizes["architectures"]
    torch.manual_seed(0)
    config = transformers.Wav2Vec2ConformerConfig(**sizes, conv_depthwise_kernel_size=3)
    transformers.Wav2Vec2ConformerModel(config).save_pretrained(folder)
    return str(folder)


def assert_restores_exactly(config, folder):
    whole = recorded(config, folder / "whole")
    assert len({report["loss"] for report in whole.reports}) == config["max_epochs"]
    for epoch, checkpoint in enumerate(whole.checkpoints, 1):
        # The process is reused: another trial has run in it meanwhile.
        recorded(config | {"seed": 7, "max_epochs": 1}, folder / f"other{epoch}")
        rest = recorded(config, folder / f"rest{epoch}", start=checkpoint)
        assert repr(curve_of(rest.reports)) == repr(curve_of(whole.reports[epoch:]))  # as text, for NaN


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {"schedule": "wsd", "warmup_steps": 3, "decay_ratio": 0.5},
        {"schedule": "plateau", "lr_decay_patience": 0, "learning_rate": 0.1, "max_epochs": 4},
        {"precision": "fp16", "validate_every": 4},
        {"precision": "bf16", "optimizer": "sgd", "learning_rate": 0.1},
    ],
    ids=str,
)
def test_seq2seq(seq2seq, tmp_path, keys, average):
    assert_restores_exactly(seq2seq | keys | {"average_weights": average}, tmp_path)


@pytest.mark.parametrize("average", [False, True])
def test_lm_with_tied_weights(lm, tmp_path, average):  # noqa: F811
    assert_restores_exactly(lm | {"max_epochs": 3, "average_weights": average}, tmp_path)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("kind", ["whisper", "frozen whisper", "ctc", "conformer"])
def test_asr(asr, models, tmp_path, kind, average):  # noqa: F811
    model = conformer(tmp_path / "model") if kind == "conformer" else models[kind.split()[-1]]
    keys = {"model": model, "freeze_encoder": "frozen" in kind, "max_epochs": 3, "average_weights": average}
    assert_restores_exactly(asr | keys, tmp_path)
