"""A test runs this in a network of loopback alone: a stock `tune.Tuner` with our sampler and scheduler."""

import sys

from ray import tune
from ray.tune.search.optuna import OptunaSearch

import tuner.optuna
import tuner.ray
from tuner.runtime.driver.connect import connect


def train(config):
    for epoch in range(1, 9):
        tune.report({"wer": 10 + 100 * (config["optim"]["x"] - 0.3) ** 2 + 5 / epoch})


with connect(None, dashboard=False, threads=1):
    settings = tune.TuneConfig(
        metric="wer",
        mode="min",
        search_alg=OptunaSearch(sampler=tuner.optuna.Sampler(seed=0)),
        scheduler=tuner.ray.Scheduler(max_epochs=8),
        num_samples=14,
        max_concurrent_trials=2,
        reuse_actors=True,
    )
    space = {"optim": {"x": tune.uniform(0, 1)}}
    run = tune.RunConfig(storage_path=sys.argv[1], verbose=0)
    results = tune.Tuner(train, param_space=space, tune_config=settings, run_config=run).fit()
    lengths = [result.metrics["training_iteration"] for result in results]
    assert not results.errors
    assert min(lengths) < max(lengths) == 8
    assert abs(results.get_best_result().config["optim"]["x"] - 0.3) < 0.1
