"""What only a GPU can show. These skip without one."""

import numpy as np
import pytest
import torch

from tests.helpers.configs import KINDS
from tests.helpers.training import fitted, trainer_of
from tuner.training import precision
from tuner.training.batch import Batch, load_batches

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_batches_come_in_order():
    groups = np.split(np.arange(12), 6)
    batches = load_batches(
        lambda rows: Batch("train", rows, {"x": torch.tensor(rows)}), groups, torch.device("cuda", 0)
    )
    assert [batch["x"].tolist() for batch in batches] == [group.tolist() for group in groups]


@pytest.mark.parametrize("name", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_an_update_does_not_wait_for_the_device(seq2seq, name, optimizer):
    trainer = trainer_of(seq2seq, precision=name, optimizer=optimizer, grad_clip_value=5, average_weights=True)
    updates = trainer._updates_until(6)
    next(updates)  # the first sets things up
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(updates)) == 5
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
@pytest.mark.parametrize("kind", KINDS)
def test_auto_precision_learns_as_fp32_does_and_resumes(configs, kind, lora, tmp_path):
    config = configs[kind] | {"lora": lora, "dropout": 0}
    exact, mixed = fitted(config, tf32=False), fitted(config, precision="auto")
    assert precision.compute_type(mixed.config, mixed.device) != torch.float32
    assert mixed.reports[-1]["loss"] == pytest.approx(exact.reports[-1]["loss"], rel=0.1)
    assert {parameter.dtype for parameter in mixed.parameters} == {torch.float32}
    mixed.save(tmp_path)
    resumed = trainer_of(config, precision="auto")
    resumed.restore(tmp_path)
    assert resumed.validate()[0]["loss"] == pytest.approx(mixed.reports[-1]["loss"], rel=1e-4)
