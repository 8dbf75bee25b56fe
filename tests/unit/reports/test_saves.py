"""A checkpoint that comes in a report of its own, with no step, is kept only where its epoch is known."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.folders import Driver
from tests.helpers.searches import search_of, space_of
from tuner.outcome.summary import summarize
from tuner.record.record import Record
from tuner.search.pruners.base import Action
from tuner.search.search import Search
from tuner.space.load import load_space
from tuner.views.outputs import Outputs

EPOCHS = 4
WHOLE = {epoch: f"{epoch}" for epoch in range(1, EPOCHS + 1)}


def told_search(**keys):
    spec = load_space(space_of(**{"asha": False, "warmup_aware": False} | keys)).spec
    notes = []
    return Search(spec, Record(spec.goal), say=notes.append), notes


def times_of(order, epochs=range(1, EPOCHS + 1)):
    """When a function saves, in epochs. Each time has -1 if that is before an epoch's report, and 1 if after."""
    return [(epoch, -1 if order == "before" else 1) for epoch in epochs]


def steps_of(saves, start=0):
    """A function's reports and saves from this epoch on, in order. A report has 0 where a save has its side."""
    return sorted(step for step in [*saves, *((epoch, 0) for epoch in WHOLE)] if step[0] > start or not start)


def play(search, trial, steps, figures=None, wer=lambda epoch: 9 - epoch, save=str):
    """Each checkpoint is named by the time of its model. Return whether the trial goes on."""
    for time, side in steps:
        report = (figures or {}, save(f"{time:g}")) if side else ({"wer": wer(time) + trial.number / 10},)
        if not search.report(trial, *report).goes_on:
            return False
    return True


def run_whole(search, saves, **options):
    trial = search.next()
    if play(search, trial, steps_of(saves), **options):
        search.finish(trial)
    return trial


ORDERS = st.sampled_from(["before", "after"])
AT_SOME_EPOCHS = st.builds(times_of, ORDERS, st.sets(st.integers(1, EPOCHS)))
# An interval within a tenth of an epoch gives one save to each of so few epochs, and nothing tells it from theirs.
EVERY_N_UPDATES = st.builds(
    lambda interval, side: [(interval * count, side) for count in range(1, int(EPOCHS / interval) + 1)],
    st.sampled_from([0.25, 0.5, 0.75, 1.125, 1.25, 1.5, 2, 2.5, 3]),
    st.sampled_from([-1, 1]),
)


@settings(max_examples=300, deadline=None)
@given(
    saves=st.one_of(AT_SOME_EPOCHS, EVERY_N_UPDATES, st.builds(times_of, ORDERS)),
    figures=st.sampled_from([{}, {"loss": 1}]),
    breaks=st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["lost", "driver killed", "stopped"])), max_size=5),
)
def test_no_epoch_is_resumed_from_or_ends_with_the_model_of_another(saves, figures, breaks):
    search, _ = told_search(search={"trials": 3, "retries": 9, "sampler": "random"})
    breaks = iter(breaks)
    while trial := search.next():
        if trial.epochs:
            assert trial.checkpoints[trial.epochs] == f"{trial.epochs}"
        length, how = next(breaks, (None, None))
        if not play(search, trial, steps_of(saves, trial.epochs)[:length], figures):
            continue
        if how == "lost":
            search.lose(trial, "killed")
        elif how == "driver killed":
            search.record.by_id[trial.id].state = "cut off"
            search = Search(search.spec, search.record)
        elif how == "stopped":
            search.stop(trial, "a person")
        else:
            search.finish(trial)
        for ended in filter(lambda each: each.has_ended, search.record.trials):
            assert ended.checkpoints.items() <= WHOLE.items()


@pytest.mark.parametrize("figures", [{}, {"loss": 1}])
@pytest.mark.parametrize("order", ["before", "after"])
def test_only_a_function_that_saves_at_every_epoch_keeps_its_saves_and_any_other_is_told(order, figures):
    for count in range(1, EPOCHS + 1):
        for epochs in itertools.combinations(WHOLE, count):
            search, notes = told_search()
            trial = run_whole(search, times_of(order, epochs), figures=figures)
            assert trial.checkpoints == (WHOLE if count == EPOCHS else {}), epochs
            assert len(notes) == (count < EPOCHS), epochs


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_regular_function_resumes_once_a_whole_trial_has_shown_its_order_also_to_a_new_driver(tmp_path, order):
    driver = Driver(tmp_path / "run")
    options = {"save": lambda name: driver.save(f"{name}-{len(driver.run.record.trials)}")}
    half = steps_of(times_of(order))[:4]
    play(driver.search, driver.search.next(), half, **options)

    # Two epochs could be those of a function that saves every few updates, so the first trial starts over.
    driver = Driver(tmp_path / "run")
    options = {"save": lambda name: driver.save(f"{name}-again-{len(driver.run.record.trials)}")}
    first = driver.search.next()
    assert first.epochs == 0
    play(driver.search, first, steps_of(times_of(order)), **options)
    driver.search.finish(first)

    play(driver.search, driver.search.next(), half, **options)
    second = Driver(tmp_path / "run").search.next()
    assert (second.number, second.epochs, second.checkpoints[2]) == (1, 2, "2-again-2")


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_regular_function_that_runs_out_of_patience_keeps_its_saves(order):
    search, notes = told_search(patience=1)
    trial = run_whole(search, times_of(order), wer=lambda epoch: epoch)
    assert (trial.state, trial.checkpoints, notes) == ("converged", {1: "1", 2: "2"}, [])


def test_a_sparse_function_that_runs_out_of_patience_keeps_none():
    search, _ = told_search(patience=1)
    trial = run_whole(search, times_of("before", [2, 4]), wer=lambda epoch: epoch)
    assert (trial.state, trial.checkpoints) == ("converged", {})


def test_no_trial_is_paused_at_a_save_that_may_be_the_next_epochs():
    search = search_of(max_epochs=8)
    for level in (1, 1.01, 1.5):
        trial = search.next()
        search.report(trial, {"wer": 60 * level})
        assert search.report(trial, {}, f"{trial.name}-2").action != Action.PAUSE


def test_a_function_that_looked_regular_in_one_trial_loses_its_saves_when_another_shows_otherwise(tmp_path):
    """It saves every so many updates, and the two trials have other batch sizes."""
    driver = Driver(tmp_path / "run")
    outputs = Outputs(driver.run, driver.retention)
    run_whole(driver.search, [(time, 1) for time in (0.875, 1.75, 2.625, 3.5)], save=driver.save)
    run_whole(driver.search, [(1.5, 1), (3, 1)], save=driver.save)
    outputs.finish()
    assert not (tmp_path / "run/best_checkpoint").exists()

    driver = Driver(tmp_path / "run")
    assert run_whole(driver.search, times_of("after"), save=driver.save).checkpoints == {}
    assert summarize(driver.run).best.checkpoint_epoch is None


def test_sparse_saves_with_a_step_are_kept():
    search, notes = told_search()
    trial = search.next()
    for epoch in WHOLE:
        search.report(trial, {"wer": 1, "step": epoch})
        if epoch % 2 == 0:
            search.report(trial, {"step": epoch}, f"{epoch}")
    search.finish(trial)
    assert (trial.checkpoints, notes) == ({2: "2", 4: "4"}, [])
