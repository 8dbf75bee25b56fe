"""Build the from-scratch or pretrained task, whichever fits the data's tokens."""

import torch

from tuner.training.tasks import Task
from tuner.training.tasks.seq2seq.data import Config, PretrainedData, ScratchData
from tuner.training.tasks.seq2seq.scratch.task import Seq2Seq


def build(config: Config, data: ScratchData | PretrainedData, device: torch.device) -> Task:
    if isinstance(data, ScratchData):
        return Seq2Seq(config, data, device)
    from tuner.training.tasks.seq2seq.translator import Translator  # only this one needs transformers

    return Translator(config, data, device)
