"""These are shared by the tests of speech."""

import json

import pytest
import torch

from tests.helpers import tiny
from tuner.training.tasks.asr import manifest
from tuner.training.tasks.asr.clip import Findings


def read_clips(path, faults, notes=None):
    return manifest.read_clips(
        str(path), "train", manifest.Columns(), None, Findings(faults, [] if notes is None else notes)
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("models")
    return {"whisper": tiny.whisper(folder / "whisper"), "ctc": tiny.wav2vec2(folder / "ctc")}


@pytest.fixture
def asr(models, tmp_path):
    data = dict.fromkeys(("train", "dev"), tiny.recordings(tmp_path))
    keys = {"max_epochs": 2, "batch_size": 2, "learning_rate": 0.01, "threads": 1}
    return {"task": "asr", "model": models["whisper"], "language": "english", "data": data} | keys


def listed(path, *names):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("\n".join(json.dumps({"audio_filepath": name, "text": "a"}) for name in names))
    return path
