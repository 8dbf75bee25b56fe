"""A run that peaks early is tried shorter, and one that is too short is said to be."""

import pytest

from tests.helpers.rates import RateSearch, bowl
from tuner.record.setup import Setup

CONFIG = {"lr": 1e-4, "epochs": 40, "warmup_steps": 100}


class Overfits(RateSearch):
    """It is at its best after 5 of its 40 passes, and better still with its schedule laid over 10."""

    def reports(self, run):
        passes = run.params.get("epochs", 40)
        rises = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7] if passes == 40 else [0.1, -0.3]
        end = bowl(run.params["lr"], 1e-4) + 1e-3 * (run.seed or 0)
        return [{"loss": end + rise, "step": 50 * n, "total_steps": 10 * passes} for n, rise in enumerate(rises, 1)]


def test_a_run_that_peaks_early_is_tried_at_that_length_and_exported(tmp_path):
    result = Overfits(tmp_path, config=CONFIG, max_epochs=8, pilot=False, confirm=False).finish()

    assert result.best.config | {"seed": 0} == {
        "lr": 1e-4,
        "epochs": 10,
        "warmup_steps": 25,
        "max_epochs": 8,
        "seed": 0,
    }
    assert "Your run is too long" in result.conclusion
    # The other rates are tried at the short length too, and each is charged a quarter.
    assert result.trainings.total == 1 + (len(result.trials) - 1) / 4


@pytest.mark.parametrize(
    ("metric", "values", "words"),
    [("loss", [5, 4, 3, 2], "still improving"), ("wer", [100, 100, 100, 99], "hardly learnt")],
)
def test_a_run_that_is_too_short_is_said_to_be_first_and_in_the_users_key(tmp_path, metric, values, words):
    class Short(RateSearch):
        def reports(self, run):
            places = [{"step": n, "total_steps": 4, "loss": 6 - n, "train_loss": 1} for n in range(1, 5)]
            return [place | {metric: value} for place, value in zip(places, values, strict=True)]

    search = Short(tmp_path, config=CONFIG, metric=metric, patience=9, pilot=False, search={"trainings": 1})
    conclusion = search.finish().conclusion

    assert conclusion.startswith("Train longer: raise epochs from 40 to about 120.")
    assert words in conclusion
    longer = next(iter(search.steps))
    assert "'config.epochs': 120" in longer
    assert ("'patience': 0" in longer) == (metric == "wer")


def test_a_run_that_levels_off_keeps_its_length(tmp_path):
    class Level(RateSearch):
        def reports(self, run):
            return [{"loss": loss, "step": n, "total_steps": 4} for n, loss in enumerate([3, 2.2, 2.01, 2], 1)]

    result = Level(tmp_path, config=CONFIG, pilot=False, search={"trainings": 1}).finish()

    assert result.conclusion.startswith("Keep your config.")


def test_fewer_updates_in_a_shortened_program_are_no_change_of_its_code(tmp_path):
    class Program(Overfits):
        def train(self, run):
            setup = Setup(updates=10 * run.params.get("epochs", 40), batch=8)
            assert self.search.setup_checks.changes(run, setup) == []
            self.search.set_up(run, setup)
            super().train(run)

    search = Program(tmp_path, train=None, command="python t.py ${args}", config=CONFIG, max_epochs=8, pilot=False)
    search.train(search.search.next())
    search.resume()

    assert search.finish().best.config["epochs"] == 10


def test_a_function_that_ignores_its_length_is_not_exported_as_shorter(tmp_path):
    class Deaf(Overfits):
        def reports(self, run):
            whole = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
            end = bowl(run.params["lr"], 1e-4) - 0.1 * ("epochs" in run.params)
            return [{"loss": end + rise, "step": 50 * n, "total_steps": 400} for n, rise in enumerate(whole, 1)]

    assert Deaf(tmp_path, config=CONFIG, max_epochs=8, pilot=False).finish().best.config["epochs"] == 40


def test_a_decay_that_is_as_long_as_the_run_shrinks_with_it(tmp_path):
    config = CONFIG | {"lr_decay_epochs": 40, "layers": 40}
    best = Overfits(tmp_path, config=config, max_epochs=8, pilot=False, confirm=False).finish().best.config

    assert (best["lr_decay_epochs"], best["layers"]) == (10, 40)
