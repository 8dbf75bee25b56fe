"""Build the Whisper or CTC task, whichever fits the data's labels."""

import torch

from tuner.training.tasks import Task
from tuner.training.tasks.asr.ctc import Ctc
from tuner.training.tasks.asr.data import Config, Data
from tuner.training.tasks.asr.labels import CtcLabeller
from tuner.training.tasks.asr.whisper import Whisper


def build(config: Config, data: Data, device: torch.device) -> Task:
    if isinstance(data.labeller, CtcLabeller):
        return Ctc(config, data, data.labeller, device)
    return Whisper(config, data, data.labeller, device)
