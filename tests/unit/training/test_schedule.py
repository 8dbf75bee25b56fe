import json

import pytest
import torch

from tests.helpers.searches import shared
from tests.helpers.training import schedule
from tuner.errors import InputError
from tuner.training.schedule import ScheduleConfig


def test_linear_gives_the_rates_of_a_real_log():
    history = json.loads(shared("runs/whisper_tiny_overfit.json").read_text())["log_history"]
    logged = {row["step"]: row["learning_rate"] for row in history if "learning_rate" in row}
    ours = schedule(300, learning_rate=1e-5, warmup_steps=50)
    assert len(logged) == 30
    assert {step: ours.rate(step - 1) for step in logged} == pytest.approx(logged, rel=1e-12)


def test_values_worked_out_by_hand():
    noam = schedule(width=16, schedule="noam", noam_factor=2, warmup_steps=4)
    assert [noam.rate(step) for step in (0, 2, 4, 16)] == [0, 0.125, 0.25, 0.125]
    floored = schedule(10, learning_rate=1, warmup_steps=2, start_lr=0.25, min_lr=0.5)
    assert [floored.rate(step) for step in (0, 1, 2, 4, 9)] == [0.25, 0.625, 1, 0.75, 0.5]


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({}, [0, 4, 8, 8, 8, 8, 8, 8, 8, 4, 0, 0]),
        ({"decay_ratio": 0.31, "lr_decay": 0.5}, [0, 4, 8, 8, 8, 8, 8, 7, 6, 5, 4, 4]),  # 3.1 updates are 4
        ({"decay_ratio": 0.4, "start_lr": 2, "min_lr": 3}, [2, 5, 8, 8, 8, 8, 8, 6, 4, 3, 3, 3]),
        ({"decay_ratio": 0.9}, [0, 4, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0]),  # the decay gives way to the warmup
    ],
)
def test_wsd_worked_out_by_hand(keys, rates):
    wsd = schedule(10, schedule="wsd", learning_rate=8, warmup_steps=2, **keys)
    assert [wsd.rate(step) for step in range(12)] == rates


def test_wsd_needs_a_length_and_alone_reads_decay_ratio():
    with pytest.raises(InputError, match="length of the run"):
        schedule(None, schedule="wsd")
    with pytest.raises(InputError, match="decay_ratio"):
        schedule(schedule="wsd", decay_ratio=1.5)
    assert [ScheduleConfig(schedule=name).ignores("decay_ratio") for name in ("wsd", "linear")] == [False, True]
    assert not any(ScheduleConfig(schedule="wsd").ignores(key) for key in ("learning_rate", "lr_decay"))


def decays(costs, **keys):
    made = schedule(**keys)
    validations = [(10 * epoch, cost) for epoch, cost in enumerate(costs, 1)]
    return [made.decays(validations[: epoch + 1]) for epoch in range(len(costs))]


def test_exponential_decays_at_each_report_after_warmup():
    assert decays([5, 4, 3, 2], schedule="exponential", warmup_steps=25) == [0, 0, 1, 2]
    assert schedule(schedule="exponential", learning_rate=1, lr_decay=0.5, min_lr=0.2).rate(50, 3) == 0.2


def test_plateau_rules():
    costs = [5, 4, 4.5, 4.2, 4.6, 4.7, 3]
    assert decays(costs, schedule="plateau", lr_decay_rule="worse") == [0, 0, 0, 0, 1, 2, 2]
    assert decays(costs, schedule="plateau", lr_decay_rule="worse", warmup_steps=55) == [0, 0, 0, 0, 0, 1, 1]
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, threshold=0)
    for cost, count in zip(costs, decays(costs, schedule="plateau", lr_decay_patience=1), strict=True):
        theirs.step(cost)
        assert theirs.get_last_lr() == [0.5**count]
    assert count == 2


@pytest.mark.parametrize(
    "keys",
    [{"schedule": "inverse_sqrt"}, {"warmup_steps": 1, "warmup_ratio": 0.1}, {"schedule": "plateau", "lr_decay": 0}],
)
def test_a_schedule_that_makes_no_sense_is_refused(keys):
    with pytest.raises(InputError):
        schedule(**keys)
