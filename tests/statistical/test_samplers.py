import math
import statistics

import pytest

from tests.helpers.searches import X, drive, feed, search_of
from tests.helpers.spaces import MIXED


@pytest.mark.parametrize("mode", ["min", "max"])
def test_auto_closes_in_on_the_optimum_of_a_mixed_space(mode):
    def value(trial):
        params = trial.params
        cost = (math.log10(params["rate"]) + 4.3) ** 2 + (params["x"] - 0.8) ** 2 + (params["kind"] != "b")
        return [cost if mode == "min" else -cost] * 4

    space = X | {"rate": MIXED["rate"], "kind": {"choices": ["a", "b", "c"]}}
    trials = drive(search_of(space=space, metric="m", mode=mode, search={"trials": 30}), value)
    assert min(abs(trial.value) for trial in trials) < 0.01


@pytest.mark.parametrize("fault", ["diverges", "raises"])
@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_a_region_that_breaks_is_avoided(sampler, fault):
    search = search_of(search={"trials": 40, "sampler": sampler})
    while trial := search.next():
        if trial.params["x"] < 0.4:
            feed(search, [(trial.params["x"] - 0.25) ** 2] * 4, trial)
        elif fault == "diverges":
            feed(search, [0, math.nan], trial)
        else:
            search.fail(trial, f"out of memory {'!' * trial.number}")
    assert sum(trial.params["x"] >= 0.4 for trial in search.record.trials[20:]) <= 6


def test_auto_learns_from_perplexity_while_wer_ties():
    search = search_of(search={"trials": 16})
    while trial := search.next():
        feed(search, [100] * 4, trial, perplexity=[5 + 90 * (trial.params["x"] - 0.9) ** 2] * 4)
    assert statistics.median(abs(trial.params["x"] - 0.9) for trial in search.record.trials[8:]) < 0.1
