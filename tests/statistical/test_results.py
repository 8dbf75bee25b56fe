"""Searches that once ended with a wrong result, or lost something of value. None needs Ray."""

import pytest

from benchmarks.confirmation import simulate_counts


@pytest.mark.parametrize("errors", [2, 10])
def test_luck_in_a_count_of_errors_is_seldom_called_better(errors):
    assert simulate_counts(errors, {"seeds": 2, "max_seeds": 10}, searches=200).better <= 0.05
