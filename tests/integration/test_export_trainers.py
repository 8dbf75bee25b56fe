"""Exports against DeepSpeed's and JoeyNMT's own schedulers, and what goes with a schedule."""

import pytest
import yaml

from tuner.space import dotted


@pytest.mark.parametrize(
    ("target", "precision", "key"),
    [
        ("hf", "bf16", "bf16"),
        ("deepspeed", "fp16", "fp16.enabled"),
        ("joeynmt", "fp16", "fp16"),
        ("joeynmt", "bf16", None),
        ("hf", "auto", None),
    ],
)
def test_precision_lora_and_dropout_carry_over_or_are_listed(export, target, precision, key):
    config = {"learning_rate": 0.1, "schedule": "constant", "precision": precision, "lora": {"rank": 4}, "dropout": 0.0}
    out, notes = export(config, "--to", target, train="lm")
    assert dotted.get(yaml.safe_load(out), key) is True if key else f"precision={precision}" in notes
    assert "lora.rank=4, dropout=0.0" in notes
