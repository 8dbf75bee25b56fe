"""The peer: Ray Tune with Optuna and ASHA, set up for faults as its guide says, and restored at each start."""

import sys
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch

from benchmarks.kill.function import EPOCHS, train
from tuner.runtime.driver.connect import connect


class NoteEndings(tune.Callback):
    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        with open(Path(trial.config["notes"], "finished"), "a") as file:
            print(trial.config["x"], file=file)


def tuner_in(folder: Path) -> tune.Tuner:
    space = {"x": tune.uniform(0, 1), "notes": str(folder), "leaves_a_child": False}
    if tune.Tuner.can_restore(folder / "out"):
        return tune.Tuner.restore(str(folder / "out"), train, resume_errored=True)
    searcher = ConcurrencyLimiter(OptunaSearch(), 2)
    return tune.Tuner(
        train,
        param_space=space,
        tune_config=tune.TuneConfig("min", "wer", searcher, ASHAScheduler(max_t=EPOCHS), 10**4, reuse_actors=True),
        run_config=tune.RunConfig(
            name="out",
            storage_path=str(folder),
            verbose=0,
            callbacks=[NoteEndings()],
            failure_config=tune.FailureConfig(max_failures=3),
        ),
    )


if __name__ == "__main__":
    with connect(None, dashboard=False, threads=1):  # which keeps Ray local, and ends its processes
        tuner_in(Path(sys.argv[1])).fit()
