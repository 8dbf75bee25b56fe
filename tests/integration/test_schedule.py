import pytest
import torch
import transformers

from tests.helpers.training import schedule


@pytest.mark.parametrize(
    ("keys", "name", "extra"),
    [
        ({"schedule": "constant"}, "constant_with_warmup", {}),
        ({}, "linear", {}),
        ({"lr_decay": 0.1}, "polynomial", {"lr_end": 1e-4}),
        ({"schedule": "cosine"}, "cosine", {}),
        ({"schedule": "cosine", "lr_decay": 0.1}, "cosine_with_min_lr", {"min_lr_rate": 0.1}),
        ({"schedule": "inverse_sqrt"}, "inverse_sqrt", {}),
        ({"schedule": "wsd"}, "warmup_stable_decay", {"num_decay_steps": 20, "decay_type": "linear"}),
    ],
)
def test_every_update_equals_transformers(keys, name, extra):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1e-3)
    theirs = transformers.get_scheduler(name, optimizer, 7, 100, extra)
    ours = schedule(warmup_ratio=0.07, **keys)
    for step in range(100):
        assert ours.rate(step) == pytest.approx(theirs.get_last_lr()[0], rel=1e-12)
        optimizer.step()
        theirs.step()
