"""The dev set's noise, and the scores of the untuned model, the baseline and the winner."""

import shutil

import pytest

from tests.helpers.configs import KINDS
from tests.helpers.searches import events_of, run_tuner, summary_of, write_project
from tests.helpers.training import fitted, trainer_of
from tuner.result import Score
from tuner.training.final_scores import Model, score_all


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_the_scores_are_those_of_training_and_of_the_model_as_it_came(configs, kind, tmp_path):
    config = configs[kind] | {"lora": {"rank": 2}}
    config["data"] = config["data"] | {"test": config["data"]["dev"]}
    models, values = [], []
    for name, rate in {"best": 0.01, "baseline": 1e-4}.items():
        trainer = fitted(config, learning_rate=rate)
        (tmp_path / name).mkdir()
        trainer.save(tmp_path / name)
        models.append(Model(config | {"learning_rate": rate}, tmp_path / name))
        values.append(trainer.reports[-1][trainer.config.metric])
    scores, noise, _ = score_all(models[0], models[1]._replace(earlier=Score(None, -1, None, -1)), None)
    assert (scores.best.dev, scores.best.test, scores.baseline.dev) == pytest.approx([values[0], *values], rel=1e-4)
    assert scores.baseline.test == -1
    assert abs(noise.gain) == pytest.approx(abs(values[0] - values[1]), abs=1e-3)
    as_it_came = trainer_of(config, lora=None)
    assert scores.untuned.dev == pytest.approx(as_it_came.validate()[0][as_it_came.config.metric], rel=1e-4)


@pytest.mark.slow
def test_a_search_scores_once_at_its_end(tmp_path, parallel_text, one_ray):
    shutil.copy(parallel_text["data"]["dev"], parallel_text["data"]["test"])
    keys = {"config": parallel_text | {"learning_rate": 1e-5}, "space": {"learning_rate": {"choices": [0.02]}}}
    write_project(tmp_path, train="seq2seq", metric="perplexity", max_epochs=2, **keys)
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray)
    assert "Joining Ray" not in run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout
    summary = summary_of(tmp_path / "runs/s")
    assert [event["event"] for event in events_of(tmp_path / "runs/s")][-2:] == ["end", "scores"]
    values = {name: pytest.approx(summary[name]["value"], rel=1e-4) for name in ("baseline", "best")}
    assert summary["scores"] == {"untuned": None, "soup": None} | {
        name: dict.fromkeys(("dev", "test", "dev_unguarded", "test_unguarded"), v) for name, v in values.items()
    }
    noise = summary["dev_noise"]
    assert noise["examples"] == 23
    assert 0 < noise["interval"][0] < noise["gain"] < noise["interval"][1]
    assert 'id="scores"' in (tmp_path / "runs/s/report.html").read_text()
