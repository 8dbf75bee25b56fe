"""Our sampler and pruner work in other tools' searches, as they do in ours."""

import math
import pickle
from types import SimpleNamespace

import optuna
import pytest

import tuner.optuna
import tuner.ray
from tests.helpers.searches import feed, search_of
from tests.helpers.spaces import ours


def objective(trial):
    rate = trial.suggest_float("optim.lr", 1e-5, 1e-1, log=True)
    kind = trial.suggest_categorical("kind", ["a", None, 1])
    layers = trial.suggest_int("layers", 2, 8, step=2) if kind == "a" else 0
    for epoch in range(8):
        value = 1 + (math.log10(rate) + 3) ** 2 + (kind is not None) + layers / 100 + 1 / (epoch + 1)
        trial.report(value, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return value


def test_a_study_that_is_saved_and_loaded_goes_on_as_one_that_never_stopped(tmp_path):
    whole = optuna.create_study(**ours(seed=4))
    whole.optimize(objective, n_trials=24)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "study")))
    optuna.create_study(study_name="s", storage=storage, **ours(seed=4)).optimize(objective, n_trials=11)
    loaded = optuna.load_study(study_name="s", storage=storage, **pickle.loads(pickle.dumps(ours(seed=4))))
    loaded.optimize(objective, n_trials=13)
    assert [(one.params, one.state) for one in loaded.trials] == [(one.params, one.state) for one in whole.trials]
    assert sum(one.state == optuna.trial.TrialState.PRUNED for one in whole.trials) >= 8
    assert whole.best_value < 1.2


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_sampler_needs_no_reports_and_outlasts_failures_and_threads(direction):
    def sometimes_failing(trial):
        x = trial.suggest_float("x", 0, 1)
        if x > 0.8:
            raise MemoryError
        return (x - 0.3) ** 2 * (1 if direction == "minimize" else -1)

    study = optuna.create_study(direction=direction, sampler=tuner.optuna.Sampler(seed=1))
    study.optimize(sometimes_failing, n_trials=20, n_jobs=2, catch=[MemoryError])
    assert study.best_params["x"] == pytest.approx(0.3, abs=0.05)


def test_a_study_with_two_objectives_is_refused():
    study = optuna.create_study(directions=["minimize"] * 2, sampler=tuner.optuna.Sampler())
    with pytest.raises(tuner.InputError, match="one objective"):
        study.ask().suggest_float("x", 0, 1)


CURVES = [[level + 8 / epoch for epoch in range(1, 9)] for level in (10, 10.1, 10.2, 30, 9, 14, math.nan)]


def epochs_in_our_search():
    search = search_of(max_epochs=8, metric="loss")
    return [feed(search, curve).epochs for curve in CURVES]


def test_the_pruner_stops_the_trials_that_our_own_search_stops():
    study = optuna.create_study(**ours())
    for curve in CURVES:
        trial = study.ask()
        for step, value in enumerate(curve):
            tuner.optuna.report(trial, value, 100 * step)
            if is_pruned := trial.should_prune():
                break
        study.tell(trial, state=optuna.trial.TrialState.PRUNED) if is_pruned else study.tell(trial, value)
    assert [len(one.intermediate_values) for one in study.trials] == epochs_in_our_search()


def test_the_scheduler_stops_the_trials_that_our_own_search_stops():
    scheduler = tuner.ray.Scheduler(metric="loss", mode="min", max_epochs=8)
    lengths = []
    for number, curve in enumerate(CURVES):
        scheduler = pickle.loads(pickle.dumps(scheduler))  # as Tune saves it
        trial = SimpleNamespace(trial_id=str(number), config={"x": number, "name": "same"})
        assert scheduler.on_trial_result(None, trial, {"other": 1}) == "CONTINUE"
        results = [{"loss": value, "training_iteration": epoch} for epoch, value in enumerate(curve, 1)]
        stops = (one for one in results if scheduler.on_trial_result(None, trial, one) == "STOP")
        last = next(stops, results[-1])
        scheduler.on_trial_complete(None, trial, last)
        lengths.append(last["training_iteration"])
    assert lengths == epochs_in_our_search()
