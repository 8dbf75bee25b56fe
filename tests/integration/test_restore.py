"""A trial that goes on from any epoch's checkpoint has the curve of one that never stopped."""

import pytest

from tests.helpers.checkpoints import assert_restores_exactly, conformer


@pytest.mark.parametrize("average", [False, True])
def test_lm_with_tied_weights(lm, tmp_path, average):
    assert_restores_exactly(lm | {"max_epochs": 3, "average_weights": average}, tmp_path)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("kind", ["whisper", "frozen whisper", "ctc", "conformer"])
def test_asr(asr, models, tmp_path, kind, average):
    model = conformer(tmp_path / "model") if kind == "conformer" else models[kind.split()[-1]]
    keys = {"model": model, "freeze_encoder": "frozen" in kind, "max_epochs": 3, "average_weights": average}
    assert_restores_exactly(asr | keys, tmp_path)
