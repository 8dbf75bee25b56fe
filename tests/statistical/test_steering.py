"""Requests and changed ranges, without Ray."""

import statistics

import pytest

from tests.helpers.folders import begin, bowl
from tests.helpers.searches import drive


# Given more room, TPE first goes where no trial has been.
@pytest.mark.parametrize(("sampler", "low", "high"), [("auto", -1, 2), ("auto", 0.6, 1), ("tpe", 0.6, 1)])
def test_earlier_trials_teach_the_sampler_after_a_range_changes(tmp_path, sampler, low, high):
    def distances(seed, earlier):
        search = {"sampler": sampler, "seed": seed, "trials": earlier or 1}
        folder = tmp_path / f"{seed}-{earlier}"
        drive(begin(folder, search=search)[2], bowl)
        space = {"x": {"type": "float", "low": low, "high": high}}
        more = 6  # `auto` tries new ground first, for a number of trials that rounding can change
        new = drive(begin(folder, space=space, search=search | {"trials": search["trials"] + more})[2], bowl)[-more:]
        assert all(low <= trial.params["x"] <= high for trial in new)
        return min(abs(trial.params["x"] - 0.9) for trial in new)

    taught, untaught = ([distances(seed, earlier) for seed in range(5)] for earlier in (20, 0))
    assert statistics.mean(taught) < statistics.mean(untaught) / 2
