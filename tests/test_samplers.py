import itertools
import json
import math
import statistics

import pytest

from tests.conftest import X, drive, feed, search_of
from tuner.search import samplers

SAMPLERS = [name for name in samplers.SAMPLERS if name != "grid"]
MIXED = {
    "rate": {"type": "float", "low": 1e-5, "high": 1e-2, "log": True},
    "warmup": {"type": "int", "low": 1, "high": 500, "log": True},
    "batch": {"type": "int", "low": 8, "high": 30, "step": 8},
    "fixed": {"type": "float", "low": 2, "high": 2},
    "odd": {"choices": [None, True, 1, "a", [0.9, 0.98]]},
}


def tried(trials):
    return [json.dumps(trial.params) for trial in trials]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_stays_inside_and_follows_its_seed(sampler):
    baseline = {"rate": 1.0, "warmup": 0, "batch": 5, "fixed": 2, "odd": "outside"}
    searches = [
        search_of(space=MIXED, config=baseline, search={"sampler": sampler, "trials": 13, "seed": seed})
        for seed in (0, 0, 1)
    ]
    first, again, other = (drive(search, lambda t: [t.params["rate"]] * 4) for search in searches)
    assert first[0].params == baseline
    assert tried(first) == tried(again) != tried(other)
    for trial in first[1:]:
        assert all(param.holds(trial.params[key]) for key, param in searches[0].spec.space.items())
        assert type(trial.params["warmup"]) is type(trial.params["batch"]) is int


@pytest.mark.parametrize("sampler", [*SAMPLERS, "grid"])
def test_every_sampler_uses_up_a_finite_space_without_a_repeat(sampler):
    space = {"a": {"choices": ["x", "y", "z"]}, "b": {"type": "float", "low": 0.1, "high": 0.4, "step": 0.1}}
    search = search_of(space=space, config={"a": "y", "b": 0.3}, search={"sampler": sampler, "trials": 99})
    trials = drive(search, lambda trial: [trial.params["b"]] * 4)
    assert sorted((t.params["a"], t.params["b"]) for t in trials) == [
        (a, b) for a in "xyz" for b in (0.1, 0.2, 0.3, 0.4)
    ]
    assert search.is_over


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


def test_auto_starts_near_the_baseline_and_keeps_running_trials_apart():
    search = search_of(config={"x": 0.05})
    assert statistics.mean(search.next().params["x"] for _ in range(6)) < 0.35
    search = search_of(search={"trials": 99})
    for _ in range(6):
        trial = search.next()
        feed(search, [math.sin(9 * trial.params["x"])] * 4, trial)
    together = sorted(search.next().params["x"] for _ in range(4))
    assert min(later - earlier for earlier, later in itertools.pairwise(together)) > 0.005


def test_auto_learns_from_perplexity_while_wer_ties():
    search = search_of(search={"trials": 16})
    while trial := search.next():
        feed(search, [100] * 4, trial, perplexity=[5 + 90 * (trial.params["x"] - 0.9) ** 2] * 4)
    assert statistics.median(abs(trial.params["x"] - 0.9) for trial in search.record.trials[8:]) < 0.1


def test_the_first_budget_reached_stops_new_trials():
    assert len(drive(search_of(search={"trials": 9, "epochs": 10}, asha=False), lambda _: [1] * 4)) == 3
    search = search_of(search={"time_limit": "1m"}, asha=False)
    search.record.clock = lambda: 25 * len(search.record.trials)
    assert len(drive(search, lambda _: [1] * 4)) == 3


@pytest.mark.parametrize("sampler", samplers.SAMPLERS)
def test_every_sampler_keeps_fixed_values_and_fills_in_the_rest(sampler):
    search = search_of(space={"a": {"choices": [1, 2]}, "b": {"choices": [3, 4]}}, search={"sampler": sampler})
    feed(search, [1])
    suggested = search.sampler.suggest({"a": 7})
    assert suggested["a"] == 7
    assert suggested["b"] in (3, 4)
    assert search.sampler.suggest(search.record.trials[0].params) == search.record.trials[0].params
