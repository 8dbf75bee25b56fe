"""These are shared by the tests of configs."""

import numpy as np
import pytest
import torch

from tests.helpers import tiny, tiny_text
from tests.helpers.training import first_batch

KINDS = ["whisper", "ctc", "translation", "lm"]


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("lora")
    (folder / "p.tsv").write_text("yes\tja\nno\tnein\na cat\teine katze\n")
    (folder / "a.txt").write_text("to be or not to be, that is the question\n" * 2)

    def config(task, model, path, **data):
        keys = {"max_epochs": 2, "batch_size": 2, "learning_rate": 0.01, "threads": 1}
        return {"task": task, "model": model, "data": {"train": str(path), "dev": str(path)} | data} | keys

    clips = tiny.recordings(folder)
    return {
        "whisper": config("asr", tiny.whisper(folder / "whisper"), clips) | {"language": "en"},
        "ctc": config("asr", tiny.wav2vec2(folder / "ctc"), clips),
        "translation": config("seq2seq", tiny_text.t5(folder / "t5"), folder / "p.tsv"),
        "lm": config("lm", tiny_text.llama(folder / "llama"), folder / "a.txt", block_size=24),
    }


def tensors_kept_for_backward(trainer):
    kept = []
    trainer.model.train()
    np.random.seed(0)
    torch.manual_seed(0)
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
        trainer.task.loss(first_batch(trainer), 0)
    return len(kept)
