import io
import json
import math

import pytest
import torch

import tuner.torch
from tests.helpers.training import ON, fitted, validations
from tuner.errors import InputError


def averaged_over(values, model, settings=ON):
    """The average of a model whose every float was each of these values in turn."""
    average = tuner.torch.build_average(model, settings)
    for value in values:
        for tensor in model.state_dict().values():
            tensor.fill_(value)
        average.update()
    return average


def test_values_worked_out_by_hand():
    # The newest weights get 9/9, 9/10 and 9/11: 10, then 1 + 18 = 19, then (2 * 19 + 9 * 30) / 11 = 28.
    model = torch.nn.BatchNorm1d(1)
    model.bias.requires_grad_(False)
    with averaged_over([10, 20, 30], model).applied():
        assert [model.weight.item(), model.running_mean.item()] == pytest.approx([28, 28])
        assert [model.bias.item(), model.num_batches_tracked.item()] == [30, 30]
    assert [tensor.item() for tensor in model.state_dict().values()] == [30] * 5


@pytest.mark.parametrize("updates", [200, 2000])
def test_it_trails_by_a_tenth_of_the_run(updates):
    model = torch.nn.Linear(1, 1)
    with averaged_over(range(updates + 1), model).applied():
        assert model.weight.item() == pytest.approx(0.9 * updates, rel=1e-3)


def test_16_bit_weights_are_averaged_in_32():
    model = torch.nn.Linear(1, 1, dtype=torch.bfloat16)
    with averaged_over([1] * 1000 + [1.125] * 500, model).applied():
        assert model.weight.item() == pytest.approx(1.125, abs=0.01)


def test_a_mask_is_left_alone_and_an_error_puts_the_weights_back():
    model = torch.nn.Linear(1, 1)
    model.register_buffer("mask", torch.tensor([0, -math.inf]))
    average = tuner.torch.build_average(model, ON)
    for value in (10, 20):
        model.weight.data.fill_(value)
        average.update()
    with pytest.raises(KeyError), average.applied():
        assert model.mask.tolist() == [0, -math.inf]
        raise KeyError
    assert model.weight.item() == 20


@pytest.mark.parametrize("settings", [{}, {"average_weights": False}])
def test_the_helper_does_nothing_unless_the_config_asks(settings):
    model = torch.nn.Linear(1, 1)
    average = averaged_over([10, 20], model, settings)
    with average.applied():
        assert model.weight.item() == 20
    assert average.state_dict() == {"updates": 0, "weights": {}}
    with pytest.raises(InputError, match=r"training\.average_weights"):
        tuner.torch.build_average(model, {"training": {"average_weights": "often"}})


def test_the_helper_resumes_and_refuses_the_state_of_another_model():
    torch.save(averaged_over([10, 20], torch.nn.Linear(1, 1)).state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    model = torch.nn.Linear(1, 1)
    average = tuner.torch.build_average(model, ON)
    average.load_state_dict(state)
    model.weight.data.fill_(30)
    average.update()
    with average.applied():
        assert model.weight.item() == pytest.approx(28)
    with pytest.raises(InputError, match=r"differ:\s+weight$"):
        tuner.torch.build_average(torch.nn.Linear(2, 1), ON).load_state_dict(state)


PLATEAU = {"schedule": "plateau", "metric": "loss", "lr_decay_patience": 0, "learning_rate": 0.1, "max_epochs": 8}


@pytest.mark.parametrize("keys", [{}, {"precision": "fp16"}, {"precision": "bf16"}, PLATEAU], ids=str)
def test_training_is_unchanged(seq2seq, keys):
    plain, averaging = fitted(seq2seq | keys), fitted(seq2seq | keys | ON)
    torch.testing.assert_close(averaging.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
    for ours, theirs in zip(averaging.reports, plain.reports, strict=True):
        assert ours["train_loss"] == theirs["train_loss"]
        assert ours["learning_rate"] == theirs["learning_rate"]
        assert ours["loss"] != theirs["loss"]
        assert ours.get("raw_loss") == (theirs["loss"] if keys is PLATEAU else None)
    if keys is PLATEAU:
        assert plain.reports[-1]["learning_rate"] < 0.1


def test_tuner_train_decodes_with_the_average(cli, config, tmp_path):
    for out, flag in [("plain", "false"), ("averaged", "true")]:
        assert cli("train", config, "--out", out, "--set", f"average_weights={flag}", "--set", "beam_size=1")[0] == 0
    scores = json.loads((tmp_path / "averaged/scores.json").read_text())
    plain, averaged = (validations(tmp_path / out)[scores["best_epoch"] - 1] for out in ("plain", "averaged"))
    assert scores["dev"]["loss"] == averaged["loss"] != plain["loss"]


def test_a_run_from_before_these_keys_goes_on_but_not_with_averaging(cli, config, tmp_path):
    cli("train", config, "--set", "max_epochs=1")
    stored = json.loads((path := tmp_path / "runs/c/train.json").read_text())
    for key in ("average_weights", "decay_ratio"):
        del stored["settings"][key]
    path.write_text(json.dumps(stored))
    code, _, error = cli("train", config, "--set", "max_epochs=1", "--set", "average_weights=true")
    assert code == 2
    assert "average_weights: was False, now True" in error
    code, out, _ = cli("train", config, "--set", "max_epochs=1")
    assert code == 0
    assert "Going on after epoch 1" in out
