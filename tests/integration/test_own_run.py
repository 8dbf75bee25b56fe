"""The baseline is the user's own run, and the export is the winner, over the Trainer's ordinary settings."""

import itertools
import os
import random
import shutil

import pytest
import yaml

from tests.helpers import regression_script
from tests.helpers.searches import reports_of, run_tuner, summary_of

USUAL = {"output_dir": "out", "learning_rate": 0.02, "per_device_train_batch_size": 4, "num_train_epochs": 3}
USUAL |= {"use_cpu": True, "disable_tqdm": True, "lr_scheduler_type": "constant"}
EVALUATIONS = [{}, {"eval_strategy": "epoch"}, *({"eval_strategy": "steps", "eval_steps": n} for n in (2, 7, 17))]
SAVES = [{}, {"save_strategy": "no"}, {"save_strategy": "epoch", "save_total_limit": 1}, "best model", "stops early"]


def config_of(evaluations, saves, dropout, two_dev_sets):
    script = {"dropout": dropout, "two_dev_sets": two_dev_sets, "stops_early": saves == "stops early"}
    if isinstance(saves, str):
        saves = {"load_best_model_at_end": True, "save_strategy": evaluations["eval_strategy"], "save_total_limit": 1}
        saves["metric_for_best_model"] = "news_loss" if two_dev_sets else "loss"
        saves["save_steps"] = 2 * evaluations.get("eval_steps", 1)
    return USUAL | evaluations | saves | {"script": script}


def cases():
    """Every setting at least once. TUNER_EVERY_CASE=1 takes all their combinations, for half an hour."""
    every = itertools.product(EVALUATIONS, SAVES, (0, 0.2), (False, True))
    every = [case for case in every if case[0] or not isinstance(case[1], str)]
    random.Random(0).shuffle(every)
    seen = set()
    for case in every:
        settings = {(place, str(setting)) for place, setting in enumerate(case)}
        if settings - seen or os.environ.get("TUNER_EVERY_CASE"):
            seen |= settings
            yield pytest.param(config_of(*case), id=str(case))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("config", list(cases()))
def test_the_baseline_is_the_users_run_and_the_exported_file_ends_at_the_winners_score(tmp_path, cli, one_ray, config):
    shutil.copy(regression_script.__file__, tmp_path / "train.py")
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    cli("init", "--from", "c.yaml", "--command", "python train.py c.yaml")
    run_tuner("run", "space.yaml", "--no-dashboard", "--trials", 1, cwd=tmp_path, env=one_ray)
    summary = summary_of(run := tmp_path / "runs/space")
    exported = cli("export", run, "--into", "c.yaml")[1]

    # The baseline has the scores of the user's own run wherever both evaluate, and misses none that is better.
    own, at_its_end = regression_script.train(dict(config))
    baseline = {report["step"]: report[summary["metric"]] for report in reports_of(run, 0)}
    assert all(baseline[step] == own[step] for step in baseline.keys() & own.keys())
    assert summary["baseline"]["value"] <= min([at_its_end, *own.values()])
    if config["script"]["dropout"] and not own:
        assert summary["baseline"]["value"] == at_its_end

    # A whole training is billed as one.
    assert summary["trainings"]["total"] == 1

    # The exported file starts, and ends with the model that was scored.
    shutil.rmtree(tmp_path / "out")
    assert regression_script.train(yaml.safe_load(exported))[1] == summary["best"]["value"]
