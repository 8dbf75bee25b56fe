"""The dev set's noise, and the scores of the untuned model, the baseline and the winner."""

import shutil

import numpy as np
import pytest

from tests.conftest import events_of, feed, run_tuner, summary_of, write_project
from tests.test_lora import KINDS, configs  # noqa: F401
from tests.test_resume import begin
from tests.test_trainer import fitted, trainer_of
from tuner.record.events import Scored
from tuner.result import DevNoise, Score, Scores
from tuner.search.outcome import summarize
from tuner.training import bootstrap, scoring
from tuner.training.final_scores import Model, score_all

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


@pytest.mark.parametrize("kind", KINDS)
def test_the_scores_are_those_of_training_and_of_the_model_as_it_came(configs, kind, tmp_path):  # noqa: F811
    config = configs[kind] | {"lora": {"rank": 2}}
    config["data"] = config["data"] | {"test": config["data"]["dev"]}
    models, values = [], []
    for name, rate in {"best": 0.01, "baseline": 1e-4}.items():
        trainer = fitted(config, learning_rate=rate)
        (tmp_path / name).mkdir()
        trainer.save(tmp_path / name)
        models.append(Model(config | {"learning_rate": rate}, tmp_path / name))
        values.append(trainer.reports[-1][trainer.config.metric])
    scores, noise, _ = score_all(models[0], models[1]._replace(test=-1), None)
    assert (scores.best.dev, scores.best.test, scores.baseline.dev) == pytest.approx([values[0], *values], rel=1e-4)
    assert (scores.baseline.test, abs(noise.gain)) == (-1, pytest.approx(abs(values[0] - values[1]), abs=1e-3))
    as_it_came = trainer_of(config | ({"short_window": False} if kind == "whisper" else {}), lora=None)
    assert scores.untuned.dev == pytest.approx(as_it_came._validate()[0][as_it_came.config.metric], rel=1e-4)


def test_a_search_scores_once_at_its_end(tmp_path, parallel_text, one_ray):
    shutil.copy(parallel_text["data"]["dev"], parallel_text["data"]["test"])
    keys = {"config": parallel_text | {"learning_rate": 1e-5}, "space": {"learning_rate": {"choices": [0.02]}}}
    write_project(tmp_path, train="seq2seq", metric="perplexity", max_epochs=2, **keys)
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray)
    assert "Joining Ray" not in run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout
    summary = summary_of(tmp_path / "runs/s")
    assert [event["event"] for event in events_of(tmp_path / "runs/s")][-2:] == ["end", "scores"]
    values = {name: pytest.approx(summary[name]["value"], rel=1e-4) for name in ("baseline", "best")}
    assert summary["scores"] == {"untuned": None} | {name: {"dev": v, "test": v} for name, v in values.items()}
    noise = summary["dev_noise"]
    assert (noise["examples"], 0 < noise["interval"][0] < noise["gain"] < noise["interval"][1]) == (23, True)
    assert 'id="scores"' in (tmp_path / "runs/s/report.html").read_text()


def test_the_conclusion_tells_of_a_small_gap_and_of_a_useless_fine_tuning_until_the_winner_changes(tmp_path):
    run, _, search = begin(tmp_path, config={"x": 0.5}, asha=False)
    for name, wer in {"baseline": 41, "best": 40}.items():
        search.report(trial := search.next(), {"wer": wer}, name)
        search.finish(trial)
    scores = Scores(Score(39, 38), Score(41, 42), Score(40, 43))
    run.record.add_scores(Scored("best", "baseline", scores, DevNoise(56, 1, (-2, 4)), dev_words=300))
    for words in ("might reverse it", "only 3 of 300 words", "no better than the untuned", "43, against 42 for the b"):
        assert words in summarize(run).conclusion
    feed(search, [30])
    assert (summarize(run).scores, summarize(run).dev_noise) == (None, None)
