"""`search.trainings` over many simulated searches."""

from benchmarks.budget import live


def test_no_history_spends_more_than_was_given_and_each_epoch_is_counted():
    histories = [live(seed) for seed in range(150)]
    assert [seed for seed, history in enumerate(histories) if history.overrun or history.miscount] == []
    trials = [trial for history in histories for trial in history.search.record.by_id.values()]
    assert any(trial.epochs_spent > trial.epochs for trial in trials)
    assert any(trial.is_confirmation for trial in trials)


def test_without_faults_the_trial_that_leads_at_the_end_is_a_whole_run():
    for seed in range(60):
        record = live(seed, faults=0).search.record
        assert all(trial.has_ended for trial in record.by_id.values())
        assert min(record.trials, key=lambda trial: trial.cost).is_finished, seed
