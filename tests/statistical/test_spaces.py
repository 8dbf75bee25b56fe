"""`when`, `constraints` and `tradeoff`."""

import statistics

import pytest

from tests.helpers.searches import X, drive, search_of
from tests.helpers.spaces import slower_is_better


@pytest.mark.parametrize("sampler", ["auto", "tpe"])
def test_a_conditional_parameter_is_modelled(sampler):
    space = {
        "kind": {"choices": ["a", "b"]},
        "x": X["x"] | {"when": {"kind": "b"}},
        "y": X["x"] | {"when": {"kind": "a"}},
    }
    search = search_of(space=space, asha=False, search={"sampler": sampler, "trials": 40})
    late = drive(search, lambda t: [(t.params["x"] - 0.8) ** 2 if "x" in t.params else 0.5 + t.params["y"]] * 4)[20:]
    assert statistics.median(abs(trial.params.get("x", 9) - 0.8) for trial in late) < 0.12


@pytest.mark.parametrize(("sampler", "most"), [("auto", 0.02), ("gp", 0.05), ("tpe", 0.15)])
def test_the_sampler_closes_in_on_the_edge_of_a_constraint(sampler, most):
    search = search_of(constraints={"speed": {"min": 70}}, asha=False, search={"sampler": sampler, "trials": 22})
    assert statistics.median(abs(trial.params["x"] - 0.3) for trial in slower_is_better(search)[12:]) < most
