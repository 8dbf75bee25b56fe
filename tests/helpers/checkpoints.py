"""These are shared by the tests of checkpoints."""

import shutil

import torch
import transformers

from tests.helpers import tiny
from tests.helpers.searches import curve_of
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
