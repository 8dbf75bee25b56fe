"""These are shared by the tests of reports."""

import math

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import X, feed
from tuner.views.report import write_report
from tuner.views.status import Status

NASTY = ["</script><script>console.error('ran')</script>", "[red]x[/blue]", "=1+1", "\x1b[2J"]
SPACE = X | {"<b>": {"choices": NASTY[:2]}}


def page_of(run):
    return write_report(run, Status.of(run, is_live=False)).read_text()


@pytest.fixture
def nasty(tmp_path):
    run, _, search = begin(
        tmp_path, space=X | {"<b>": {"choices": NASTY}}, config={"x": 0.5, "<b>": NASTY[0]}, confirm={"top": 1}
    )
    while trial := search.next():
        if trial.number == 3:
            search.fail(trial, NASTY[0])
        else:
            values = [math.nan if trial.number == 4 else trial.params["x"] + 9 / epoch for epoch in range(1, 5)]
            feed(search, values, trial, perplexity=[math.inf, 3, 2, 2], learning_rate=[4, 3, 2, 1])
    return run
