"""The dev set's noise, and the scores of the untuned model, the baseline and the winner."""

import numpy as np
import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import feed
from tuner.outcome.summary import summarize
from tuner.record.events import Scored
from tuner.record.folder import RunFolder
from tuner.result import DevNoise, Score, Scores
from tuner.training import bootstrap, scoring
from tuner.views.answer import Answer
from tuner.views.status import Status

REFERENCES = ["the cat sat on the mat", "", "a dog ran home to its bed", "今日は 晴れ", "birds  sing at dawn"]
HYPOTHESES = ["the cat sat on a mat", "um", "a dog ran home to its bed", "今日は", ""]


@pytest.mark.parametrize("metric", ["wer", "cer", "bleu", "chrf"])
def test_sums_over_examples_give_the_score_of_the_set(metric):
    expected = scoring.score(REFERENCES, HYPOTHESES, [metric])[metric]
    assert bootstrap.of_texts(metric, REFERENCES, HYPOTHESES, None).score == pytest.approx(expected)


def test_the_bootstrap_is_paired_and_as_wide_as_the_normal_interval():
    random = np.random.default_rng(0)
    hard, gaps = random.normal(50, 10, 400), random.normal(1, 2, 400)
    first, second = (bootstrap.of_losses("loss", losses, [1] * 400) for losses in (hard + gaps, hard))
    margin = 1.96 * gaps.std() / 20
    assert bootstrap.interval_of_gap(first, second) == pytest.approx(
        gaps.mean() + np.array([-margin, margin]), abs=0.02
    )
    assert bootstrap.interval_of_gap(first, first) == (0, 0)


def test_the_conclusion_tells_of_a_small_gap_and_of_a_useless_fine_tuning_until_the_winner_changes(tmp_path):
    run, _, search = begin(tmp_path, config={"x": 0.5}, asha=False)
    for name, wer in {"baseline": 41, "best": 40}.items():
        search.report(trial := search.next(), {"wer": wer}, name)
        search.finish(trial)
    scores = Scores(Score(39, 38), Score(41, 42), Score(40, 43))
    run.record.write(Scored("best", "baseline", scores, DevNoise(56, 1, (-2, 4)), dev_words=300))
    for words in ("might reverse it", "only 3 of 300 words", "no better than the untuned", "43, against 42 for the b"):
        assert words in summarize(run).conclusion
    feed(search, [30])
    assert summarize(run).scores is None
    assert summarize(run).dev_noise is None


@pytest.mark.parametrize(
    ("best", "heading", "row", "words"),
    [
        (Score(40, 43), ["dev", "test"], ["40", "43"], None),
        (Score(40, 43, 40, 43), ["dev", "test"], ["40", "43"], None),
        (Score(40, None, 55), ["dev", "dev, no loop guard"], ["40", "55"], "it has 55 on the dev set."),
        (
            Score(40, 43, 40, 61),
            ["dev", "test", "dev, no loop guard", "test, no loop guard"],
            ["40", "43", "40", "61"],
            "it has 40 on the dev set and 61 on the test set.",
        ),
    ],
    ids=["an earlier format", "no loop", "no test set", "a loop in the test set"],
)
def test_the_answer_has_the_scores_with_no_loop_guard_where_they_differ(tmp_path, best, heading, row, words):
    run, _, search = begin(tmp_path, asha=False)
    search.report(trial := search.next(), {"wer": 40}, "best")
    search.finish(trial)
    run.record.write(Scored("best", None, Scores(None, None, best)))
    run = RunFolder.read(tmp_path)
    table = Answer.of(run, Status.of(run, False)).scores
    assert table.heading == ["wer", *heading]
    assert [float(cell) for cell in table.rows[0][1:]] == list(map(float, row))
    result = summarize(run)
    assert result.scores.best == best
    assert f"with no loop guard, {words}" in result.conclusion if words else "loop guard" not in result.conclusion
