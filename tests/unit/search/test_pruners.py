"""Every pruner keeps the same contract."""

import copy

import pytest

from tests.helpers.searches import feed, search_of
from tuner.search.pruners.asha import AshaPruner
from tuner.search.pruners.base import Action
from tuner.search.pruners.forecast import ForecastPruner
from tuner.space.spec import AshaSettings

PRUNERS = {
    "forecast": lambda search: ForecastPruner(search.spec, AshaSettings(), search.planner.forecaster),
    "asha": lambda search: AshaPruner(search.spec, AshaSettings(), search.planner.forecaster),
}


@pytest.fixture(params=PRUNERS)
def decisions(request):
    """Ask a pruner after each epoch of a trial that follows four sound ones. The search itself prunes nothing."""

    def ask(curve, mode="min", can_pause=False):
        sign = 1 if mode == "min" else -1
        search = search_of(max_epochs=8, asha=False, metric="m", mode=mode)
        for level in (10, 10.1, 10.2, 10.3):
            feed(search, [sign * (level + 8 / epoch) for epoch in range(1, 9)])
        pruner, trial, found = PRUNERS[request.param](search), search.next(), []
        for value in curve:
            search.report(trial, {"m": sign * value})
            before = copy.deepcopy(vars(trial))
            found.append(pruner.prune(trial, can_pause))
            assert pruner.prune(trial, can_pause) == found[-1]
            assert vars(trial) == before
        return found

    return ask


@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_leader_that_improves_goes_on(decisions, mode):
    assert all(decision.goes_on for decision in decisions([5 + 8 / epoch for epoch in range(1, 8)], mode))


@pytest.mark.parametrize("mode", ["min", "max"])
def test_a_flat_trial_far_behind_is_stopped_by_half_way_with_a_reason(decisions, mode):
    found = decisions([90] * 4, mode)
    assert found[-1].action is Action.STOP
    assert all(decision.reason for decision in found)


@pytest.mark.parametrize("behind", [0.5, 2, 8, 80])
def test_a_trial_that_cannot_pause_is_never_paused(decisions, behind):
    assert Action.PAUSE not in {one.action for one in decisions([10 + behind + 8 / epoch for epoch in range(1, 8)])}
