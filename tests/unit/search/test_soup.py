"""What a soup is made from, how long it holds, and what is said of it."""

import pytest

from tests.helpers.folders import Driver
from tests.helpers.searches import space_of
from tuner.errors import InputError
from tuner.outcome.final_steps import to_average, to_score
from tuner.outcome.summary import summarize
from tuner.record.events import Averaged, Scored
from tuner.result import Score, Scores
from tuner.space import yaml_io
from tuner.space.load import load_space
from tuner.views.outputs import Outputs

KEYS = {"train": "asr", "soup": True, "max_epochs": 1, "config": {"x": 0.5}}


def scored(driver, winner):
    driver.run.record.write(Scored(winner, None, Scores(None, None, Score(30, 33))))


@pytest.fixture
def driver(tmp_path):
    driver = Driver(tmp_path / "run", **KEYS)
    for name, wer in {"baseline": 40, "winner": 30, "second": 35}.items():
        driver.train(name, wer)
    scored(driver, "winner")
    return driver


def with_soup(driver, test=32):
    soup = Averaged(["winner", "second"], ["second", "baseline"], driver.save("soup_1"), Score(28, test))
    driver.run.record.write(soup)
    driver.retention.sweep()
    return Outputs(driver.run, driver.retention).finish()


def test_the_winners_best_reruns_come_first_and_no_more_than_three_are_kept(tmp_path):
    driver = Driver(tmp_path / "run", **KEYS, search={"trials": 3}, confirm={"top": 1, "seeds": 5})
    for name, wer in {"baseline": 40, "winner": 30, "second": 35}.items():
        driver.train(name, wer)
    while run := driver.search.next():
        wer = (40 if run.number == 0 else 36) - len(
            [each for each in driver.run.record.confirmations if each.number == run.number]
        )
        driver.search.report(run, {"wer": wer}, driver.save(f"{run.number}: {wer}"))
        driver.search.finish(run)
    scored(driver, "winner")
    winner, dev, others, _ = to_average(driver.run, driver.retention.is_stored)
    assert (winner.checkpoint, dev) == ("winner", 30)
    assert [saved.checkpoint for saved in others] == ["1: 31", "1: 32", "1: 33", "second", "baseline"]
    assert len(driver.store.names()) == 3 + 2 * 3


@pytest.mark.parametrize("test", [32, 33, 50, None])
def test_the_soup_is_shipped_whatever_its_test_score_which_is_still_shown(driver, test):
    result = with_soup(driver, test)
    assert result.scores.soup == Score(28, test)
    assert "Ship soup/." in result.conclusion
    assert "Ship best_checkpoint/" not in result.conclusion
    assert (f"On the test set, which had no say in that, it has {test} against 33." in result.conclusion) == bool(test)
    assert "has 28 on the dev set against 30. It was chosen there, so that gain flatters it." in result.conclusion
    assert (driver.run.path / "soup/weights").read_text() == "soup_1"
    assert (driver.run.path / "best_checkpoint/weights").read_text() == "winner"


def test_a_soup_of_one_is_no_soup_and_is_not_tried_again(driver):
    (driver.run.path / "soup").mkdir()  # the user's own
    driver.run.record.write(Averaged(["winner"], ["second", "baseline"]))
    result = Outputs(driver.run, driver.retention).finish()
    assert result.scores.soup is None
    assert "Ship best_checkpoint/. There is no soup" in result.conclusion
    assert to_average(driver.run, driver.retention.is_stored) is None
    assert (driver.run.path / "soup").exists()


def test_a_new_candidate_calls_for_a_new_soup(driver):
    with_soup(driver)
    assert to_average(driver.run, driver.retention.is_stored) is None
    driver.train("third", 33)
    assert [saved.checkpoint for saved in to_average(driver.run, driver.retention.is_stored)[2]][:2] == [
        "third",
        "second",
    ]


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_soup_goes_with_its_winner_but_an_edit_stays(driver, is_edited):
    with_soup(driver)
    if is_edited:
        (driver.run.path / "soup/README.md").write_text("mine")
    driver.train("new winner", 20)
    scored(driver, "new winner")
    assert summarize(driver.run).scores.soup is None
    assert not (driver.run.path / "soup").exists()
    assert len(list(driver.run.path.glob("soup*/README.md"))) == is_edited


def test_a_soup_needs_a_built_in_task_on_a_pretrained_model(cli, parallel_text, tmp_path):
    with pytest.raises(InputError, match="soup: needs a built-in task"):
        load_space(space_of(soup=True))
    keys = {"train": "seq2seq", "config": parallel_text, "space": {"learning_rate": {"choices": [0.1, 0.2]}}}
    (tmp_path / "s.yaml").write_text(yaml_io.dump(space_of(**keys, soup=True)))
    code, _, error = cli("run", "s.yaml", "--dry-run")
    assert code == 2
    assert "soup: averages fine-tunings of one pretrained model" in error


def test_a_baseline_that_never_finished_is_not_scored_against(tmp_path):
    driver = Driver(tmp_path / "run", **KEYS | {"max_epochs": 2})
    baseline = driver.search.next()
    driver.search.report(baseline, {"wer": 90}, driver.save("baseline"))
    driver.search.stop(baseline, "me")
    driver.train("winner", 30)
    best, against = to_score(driver.run, driver.retention.is_stored)
    assert (best.checkpoint, against) == ("winner", None)
