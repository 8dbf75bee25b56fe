"""Several tests search these spaces, with these samplers and settings."""

import tuner.optuna
import tuner.ray
from tests.helpers.searches import feed

MIXED = {
    "rate": {"type": "float", "low": 1e-5, "high": 1e-2, "log": True},
    "warmup": {"type": "int", "low": 1, "high": 500, "log": True},
    "batch": {"type": "int", "low": 8, "high": 30, "step": 8},
    "fixed": {"type": "float", "low": 2, "high": 2},
    "odd": {"choices": [None, True, 1, "a", [0.9, 0.98]]},
}
SECRETS = {
    "MY_TOKEN": "hf_FAKEtoken1234567890FAKE\n",
    "MY_KEY": "-----BEGIN KEY-----\nFAKEbody/0987+654321\nFAKE==\n-----END KEY-----",
    "PLAIN": "FAKE\"quoted' é\\ 1122FAKE",
}


def slower_is_better(search):
    """The larger x, the lower both WER and speed."""
    while trial := search.next():
        x = trial.params["x"]
        feed(search, [20 - 10 * x + 1 / epoch for epoch in range(1, 5)], trial, speed=[100 * (1 - x)] * 4)
    return search.record.trials


def ours(seed=0, max_epochs=8):
    return {"sampler": tuner.optuna.Sampler(seed=seed), "pruner": tuner.optuna.Pruner(max_epochs=max_epochs)}
