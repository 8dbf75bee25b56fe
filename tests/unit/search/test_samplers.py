import itertools
import json
import math
import statistics

import pytest

from tests.helpers.searches import drive, feed, search_of
from tests.helpers.spaces import MIXED
from tuner.search import samplers
from tuner.search.bowl import rate_key

SAMPLERS = [name for name in samplers.SAMPLERS if name != "grid"]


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
    assert not search.planner.has_work()


def test_auto_starts_near_the_baseline_and_keeps_running_trials_apart():
    search = search_of(config={"x": 0.05})
    assert statistics.mean(search.next().params["x"] for _ in range(6)) < 0.35
    search = search_of(search={"trials": 99})
    for _ in range(6):
        trial = search.next()
        feed(search, [math.sin(9 * trial.params["x"])] * 4, trial)
    together = sorted(search.next().params["x"] for _ in range(4))
    assert min(later - earlier for earlier, later in itertools.pairwise(together)) > 0.005


def test_the_first_budget_reached_stops_new_trials():
    assert len(drive(search_of(search={"trials": 9, "epochs": 10}, asha=False), lambda _: [1] * 4)) == 3
    search = search_of(search={"time_limit": "1m"}, asha=False)
    search.record.clock = lambda: 25 * len(search.record.trials)
    assert len(drive(search, lambda _: [1] * 4)) == 3


@pytest.mark.parametrize("sampler", samplers.SAMPLERS)
def test_every_sampler_keeps_fixed_values_and_fills_in_the_rest(sampler):
    search = search_of(space={"a": {"choices": [1, 2]}, "b": {"choices": [3, 4]}}, search={"sampler": sampler})
    feed(search, [1])
    suggested = search.planner.sampler.suggest({"a": 7})
    assert suggested["a"] == 7
    assert suggested["b"] in (3, 4)
    assert search.planner.sampler.suggest(search.record.trials[0].params) == search.record.trials[0].params


RATE = {"type": "float", "low": 1e-5, "high": 1e-1, "log": True}


@pytest.mark.parametrize(
    ("key", "is_rate"), [("learning_rate", True), ("optim.lr", True), ("lr_decay", False), ("dropout_rate", False)]
)
def test_which_key_is_the_rate(key, is_rate):
    assert rate_key(search_of(space={key: RATE}).spec) == (key if is_rate else None)


def test_the_first_move_is_the_rate_toward_the_middle_and_evidence_overrules_the_prior():
    search = search_of(space={"lr": RATE}, config={"lr": 1e-4}, search={"trials": 14}, asha=False)
    trials = drive(search, lambda trial: [1 + (math.log10(trial.params["lr"]) + 1.2) ** 2] * 4)
    assert 3e-4 <= trials[1].params["lr"] < 1e-3
    assert min(trials, key=lambda trial: trial.cost).params["lr"] == pytest.approx(0.063, rel=0.5)
