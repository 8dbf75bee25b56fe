"""A trial that goes on from any epoch's checkpoint has the curve of one that never stopped."""

import pytest

from tests.helpers.checkpoints import assert_restores_exactly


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
