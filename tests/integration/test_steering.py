"""Requests and changed ranges, without Ray."""

import pytest

from tests.helpers.folders import begin
from tests.helpers.reports import page_of
from tests.helpers.searches import drive


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp", "random", "grid"])
@pytest.mark.parametrize("config", [{"a": 1, "deep": {"b": 10}}, {"a": 1}], ids=["kept", "moved"])
def test_a_new_choice_and_a_newly_searched_key_bring_only_new_configs(tmp_path, sampler, config):
    keys = {"search": {"sampler": sampler, "trials": 99}}
    drive(
        begin(tmp_path, space={"a": {"choices": [1, 2]}}, config={"a": 1, "deep": {"b": 10}}, **keys)[2], lambda t: [1]
    )
    space = {"a": {"choices": [2, 3]}, "deep.b": {"choices": [10, 20]}}
    run, _, search = begin(tmp_path, space=space, config=config, **keys)
    configs = [run.config_of(trial) for trial in drive(search, lambda trial: [2])]
    assert sorted((one["a"], one["deep"]["b"]) for one in configs) == [(1, 10), (2, 10), (2, 20), (3, 10), (3, 20)]
    assert "5 of 5 trials" in page_of(run)
    assert not begin(tmp_path, space=space, config=config, **keys)[2].planner.has_work()
