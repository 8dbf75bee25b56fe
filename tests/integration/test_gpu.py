"""What only a GPU can show. These skip without one."""

import numpy as np
import pytest
import torch

from tests.helpers.configs import KINDS
from tests.helpers.training import first_batch, fitted, trainer_of
from tuner.training import precision, ranks
from tuner.training.batch import Batch, load_batches

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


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


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_the_weights_and_the_gradient_that_it_gives_on_the_cpu(configs, kind, lora, monkeypatch):
    found = []
    for device in (torch.device("cuda", 0), torch.device("cpu")):
        monkeypatch.setattr(ranks, "device", lambda device=device: device)
        trainer = trainer_of(configs[kind], lora=lora, tf32=False)
        trainer.model.eval()
        trainer.updater.backward([first_batch(trainer)], divisor=1)
        found.append((trainer.model.state_dict(), [parameter.grad for parameter in trainer.parameters]))
    (weights, gradients), (cpu_weights, cpu_gradients) = found
    torch.testing.assert_close(weights, cpu_weights, rtol=0, atol=0, check_device=False)
    torch.testing.assert_close(gradients, cpu_gradients, rtol=1e-3, atol=1e-3, check_device=False)


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_holds_for_products_and_convolutions(seq2seq, tf32):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    trainer_of(seq2seq, tf32=tf32)
    for operation, shapes in {torch.matmul: [(256, 256)] * 2, torch.conv1d: [(8, 256, 256), (256, 256, 3)]}.items():
        inputs = [torch.randn(shape, device="cuda") for shape in shapes]
        error = operation(*inputs) - operation(*(tensor.double() for tensor in inputs))
        assert (error.abs().mean().item() > 1e-3) is tf32
