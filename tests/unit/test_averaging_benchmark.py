import numpy as np
import pytest

from benchmarks.averaging import bootstrap, correlations, groups_of, wer_changes


@pytest.mark.filterwarnings("ignore:An input array is constant")
def test_the_figures_of_a_small_table():
    rows = [
        {"wer": [-final, final], "perplexity": [early, 0], "avg_perplexity": [final**3, 0], "avg_wer": [0, final - 1]}
        for final, early in [(4, 4), (1, 2), (3, 3), (2, 1)]
    ]
    found = {name: estimate[0] for name, estimate in correlations(rows, 0.5).items()}
    # One pair of neighbours is swapped: 1 - 6 * 2 / (4 * 15) = 0.8.
    assert list(found.values()) == pytest.approx([-1, 0.8, 1, 2, 0.2])
    assert [row["wer"][-1] for row in groups_of(rows)["better half"]] == [1, 2]
    assert wer_changes(rows).tolist() == [-1] * 4


def test_the_interval_of_a_mean_is_two_standard_errors_each_way():
    estimate = bootstrap(lambda values: values.mean(axis=-1), np.array([-1.0, 1.0] * 200))
    assert estimate == pytest.approx((0, -0.098, 0.098), abs=0.01)
