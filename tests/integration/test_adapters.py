"""Our sampler and pruner work in other tools' searches, as they do in ours."""

import subprocess
import sys

import optuna
import pytest
import transformers

from tests.helpers import hf_script
from tests.helpers.namespace import loopback_only
from tests.helpers.searches import ROOT
from tests.helpers.spaces import ours


def test_they_work_in_a_stock_tuner(tmp_path):
    if not loopback_only():
        pytest.skip("needs a network namespace")
    subprocess.run(
        [*loopback_only(), sys.executable, "-m", "tests.helpers.stock_tuner", tmp_path], cwd=ROOT, check=True
    )


@pytest.mark.slow
def test_they_work_in_the_trainers_hyperparameter_search(tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, num_train_epochs=4, eval_strategy="epoch", save_strategy="no")
    storage = optuna.storages.InMemoryStorage()
    best = hf_script.trainer_of(arguments).hyperparameter_search(
        hp_space=lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-5, 1e-1, log=True)},
        n_trials=10,
        backend="optuna",
        storage=storage,
        **ours(max_epochs=4),
    )
    assert best.hyperparameters["learning_rate"] > 5e-3
    assert optuna.trial.TrialState.PRUNED in {trial.state for trial in storage.get_all_trials(0)}
