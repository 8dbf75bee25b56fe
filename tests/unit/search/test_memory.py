"""What the search tries after a trial has run out of memory, and when it gives up."""

import math

import optuna
import pytest

import tuner.optuna
from tests.helpers.searches import feed, search_of
from tuner.errors import is_disk_full, shows
from tuner.record.events import Opened
from tuner.search.samplers import SAMPLERS
from tuner.search.search import Search

RATES = {"choices": [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2]}


def run_out_of_memory(search, is_too_large):
    """Run the search to its end, and return the configs that did not fit."""
    while trial := search.next():
        if is_too_large(trial.params):
            search.fail(trial, "ran out of GPU memory", "out of GPU memory")
        else:
            feed(search, [1 + abs(math.log10(trial.params["lr"]) + 3.3) + trial.number / 1e3], trial)
    return [trial.params for trial in search.record.trials if trial.state == "failed"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_batch_is_tried_that_is_as_large_as_one_that_did_not_fit(sampler):
    space = {"batch_size": {"choices": [64, 32, 16, 8]}, "lr": RATES}
    search = search_of(max_epochs=1, space=space, search={"sampler": sampler, "trials": 12})

    failed = [params["batch_size"] for params in run_out_of_memory(search, lambda params: params["batch_size"] >= 32)]

    assert failed in ([32], [64], [64, 32])


def test_a_model_that_did_not_fit_is_not_tried_with_another_rate():
    space = {"model": {"choices": ["large", "small"]}, "lr": RATES}
    search = search_of(max_epochs=1, space=space, search={"sampler": "grid", "trials": 6})

    assert len(run_out_of_memory(search, lambda params: params["model"] == "large")) == 1


def test_the_search_does_not_give_up_while_a_smaller_batch_may_fit():
    space = {"batch_size": {"choices": [256, 128, 64, 32, 16, 8, 4]}, "lr": RATES}
    search = search_of(max_epochs=1, space=space, search={"sampler": "grid", "trials": 8})

    run_out_of_memory(search, lambda params: params["batch_size"] > 4)

    assert search.record.trials[-1].state == "completed"


def test_a_size_that_has_fitted_is_not_avoided_for_one_failure():
    space = {"batch_size": {"choices": [32, 8]}, "lr": RATES}
    search = search_of(max_epochs=1, space=space, search={"sampler": "grid", "trials": 3})

    run_out_of_memory(search, lambda params: params["lr"] == 3e-5)  # as when another job took the GPU

    assert [trial.params["batch_size"] for trial in search.record.trials] == [32, 32, 32]


def test_five_first_trials_that_fail_end_the_search_and_the_next_driver_goes_further():
    search = search_of(space={"lr": RATES | {"choices": list(range(1, 20))}})
    assert len(run_out_of_memory(search, lambda params: True)) == 5
    assert search.planner.ledger.reason_to_give_up() == "the first trials all failed"

    search.record.write(Opened())
    assert len(run_out_of_memory(Search(search.spec, search.record), lambda params: True)) == 10


@pytest.mark.parametrize("seed", range(4))
def test_in_an_optuna_study_the_batch_changes_after_each_failure(seed):
    def objective(trial):
        rate = trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True)
        if trial.suggest_categorical("batch", [8, 16, 32, 64]) >= 32:
            raise MemoryError
        return abs(math.log10(rate) + 3.3)

    study = optuna.create_study(sampler=tuner.optuna.Sampler(seed))
    study.optimize(objective, n_trials=5, catch=(MemoryError,))

    assert [trial.params["batch"] for trial in study.trials if trial.value is None] in ([], [32], [64], [64, 32])


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("no GPU memory", "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB"),
        ("no memory", "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 4 bytes"),
        ("no memory", "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB"),
    ],
)
def test_other_libraries_words_for_a_lack_of_memory_are_known(fault, text):
    assert shows(fault, text)
    assert not is_disk_full(text)


@pytest.mark.parametrize(
    ("text", "is_full"),
    [
        ("[enforce fail at inline_container.cc:672] . unexpected pos 704 vs 598", True),
        ("Error while serializing: I/O error: No space left on device (os error 28)", True),
        ("unable to write to file </torch_18_40>: No space left on device (28)", False),
    ],
    ids=["torch.save", "safetensors", "a loader's shared memory"],
)
def test_a_full_disk_is_known_by_each_librarys_words(text, is_full):
    assert is_disk_full(RuntimeError(text)) is is_full
