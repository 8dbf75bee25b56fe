"""The quickstart's task against stock Ray Tune around the same function, on continuous ranges, with equal epochs."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

import tuner
from tuner import session
from tuner.record.folder import RunFolder
from tuner.runtime.driver.connect import connect
from tuner.space.load import load_space

SPACE = Path(__file__).parent.parent / "search_spaces/quickstart.yaml"
RANGES = {
    "learning_rate": {"type": "float", "low": 3e-4, "high": 5e-2, "log": True},
    "warmup_steps": {"type": "int", "low": 1, "high": 500, "log": True},
    "lr_decay": {"type": "float", "low": 0.01, "high": 1.0, "log": True},
    "grad_clip": {"type": "float", "low": 0.1, "high": 5.0, "log": True},
}


def train_under_tune(config: dict[str, Any]) -> None:
    from tuner.training.trainer import train

    class Forward:
        def report(self, metrics: dict[str, float], checkpoint: object) -> None:
            tune.report(metrics)

        def last_checkpoint(self) -> None:
            return None

        def drafts_folder(self) -> None:
            return None

    with session.use(Forward()):
        train(config)


def stock(seed: int, epochs: int, folder: str) -> float:
    """It too starts from the baseline."""
    spec = load_space(SPACE, {"search.seed": seed, "space": RANGES}).spec
    seen = []

    class Budget(tune.Stopper):
        def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
            if not result.get("done"):  # Tune repeats a function's last report as it ends
                seen.append(result["wer"])
            return False

        def stop_all(self) -> bool:
            return len(seen) >= epochs

    ranges = {
        key: tune.lograndint(p.bounds[0], p.bounds[1] + 1) if p.type == "int" else tune.loguniform(*p.bounds)
        for key, p in spec.space.items()
    }
    searcher = OptunaSearch(seed=seed, points_to_evaluate=[spec.baseline])
    tune.Tuner(
        train_under_tune,
        param_space=spec.trial_config({}) | ranges,
        tune_config=tune.TuneConfig("min", "wer", searcher, ASHAScheduler(), num_samples=-1, reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=folder, stop=Budget(), verbose=0, failure_config=tune.FailureConfig(fail_fast=True)
        ),
    ).fit()
    return min(seen[:epochs])


def ours(seed: int, epochs: int, folder: str) -> float:
    overrides = {"search.seed": seed, "space": RANGES, "confirm": False}
    tuner.run(SPACE, out=folder, trainings=epochs / load_space(SPACE).spec.max_epochs, overrides=overrides, quiet=True)
    trials = RunFolder.read(Path(folder)).record.trials
    print(f"{len(trials)} trials, {sum(trial.epochs for trial in trials)} epochs")
    return min(report["wer"] for trial in trials for report in trial.reports)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=120)
    args = parser.parse_args()
    results: dict[str, list[float]] = {"ours": [], "stock": []}
    with connect(None, dashboard=False, threads=1):
        for seed in range(args.seeds):
            for side in (ours, stock):
                with tempfile.TemporaryDirectory() as folder:
                    results[side.__name__].append(side(seed, args.epochs, folder))
                print(f"seed {seed}, {side.__name__}: {results[side.__name__][-1]:.2f}", flush=True)
    for name, values in results.items():
        error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else float("nan")
        print(f"{name}: WER {statistics.mean(values):.2f} ± {error:.2f}  {[round(value, 2) for value in values]}")


if __name__ == "__main__":
    main()
