"""Events, their stored form, and the states that they lead to."""

import math
import typing

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import ROOT, drive, feed, search_of
from tuner.curves import Goal
from tuner.errors import InputError
from tuner.record import events
from tuner.record.events import TrialId
from tuner.record.folder import RunFolder
from tuner.record.log import EventLog, decode, encode
from tuner.record.record import Record
from tuner.record.setup import DataFingerprint, Setup
from tuner.result import Confirmation, ConfirmationRun, DevNoise, Score, Scores
from tuner.search.pruners.base import Action, Decision
from tuner.search.search import Search
from tuner.space.changes import Changes

GOAL = Goal("wer", "min")
FIRST = TrialId(0)
SAMPLES = [
    events.Opened(),
    events.Stored(FIRST, []),
    events.Confirming(10, "seed"),
    events.Waived("setup"),
    events.Surplus(FIRST, {"wer": 3.5}),
    events.Concluded(Confirmation("better", 2.0, (1.0, 3.0), [ConfirmationRun(2, 1, "completed", 4, 5.0)], 2, 2, None)),
    events.Slept(60.5),
    events.SetUp(FIRST, Setup(rates=[0.1], dev={"": DataFingerprint(3, "a1", 0.5)}, values={"lr": [0.1]})),
    events.Scored("a", None, Scores(None, Score(1.5, None), Score(1.0, 2.0)), DevNoise(3, 0.5, (-1.0, 2.0)), 40),
    events.Started(TrialId(3, seed=0), {"x": [1, None], "y": "nan"}, baseline=True),
    events.Reported(FIRST, 1, {"wer": 1.0, "step": 64, "high": math.inf, "low": -math.inf}, "saved", True, 2**64 - 1),
    events.Averaged(["a"], []),
    events.Averaged(["a", "b"], ["b", "c"], "soup_1", Score(1.0, None)),
    events.Noted(FIRST, {}),
    events.Lost(FIRST, "a name that is no UTF-8: \udcff"),
    events.Lost(FIRST, "killed", crashed=True),
    events.Paused(FIRST, "behind"),
    events.Restarted(FIRST, 0),
    events.Restarted(FIRST, 0, "mended"),
    events.Ended(FIRST, "failed", "", blamed=False),
    events.Ended(FIRST, "pruned", "stopped", blamed=False, by="me"),
    events.Started(FIRST, {}, chosen="1-a"),
    events.Added({"x": [1, None]}, "me", "1-a"),
    events.Changed(Changes({"trials": None}, {"a.b": {"choices": [1]}, "c": None}), "me", "2-b"),
    events.Finishing("me"),
    events.Finished(),
]


def read(path):
    record = Record(GOAL)
    record.catch_up(EventLog(path))
    return record


def test_every_event_is_read_back_as_it_was_written():
    assert {type(event) for event in SAMPLES} == set(typing.get_args(events.Event))
    for event in SAMPLES:
        assert repr(decode(encode(1.5, event).encode())) == repr((1.5, event))


def test_the_lines_of_format_1_are_written_as_they_were():
    lines = (ROOT / "tests/format_1/run/events.jsonl").read_text().splitlines()
    assert [encode(*decode(line.encode())) for line in lines] == lines


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{oops}", "JSONDecodeError"),
        ('{"event": "ned", "time": 1}', "'ned'"),
        ('{"event": "end", "time": 1, "trial": 0, "state": "done", "reason": ""}', "state: Input should be"),
        ('{"event": "report", "time": 1, "trial": 0, "epoch": 1}', "metrics: Field required"),
        ('{"event": "lost", "time": 1, "trial": 7, "cause": ""}', "number=7"),
    ],
)
def test_a_damaged_line_is_named(tmp_path, line, words):
    (path := tmp_path / "events.jsonl").write_text(f"{encode(0, events.Started(FIRST, {}))}\n{line}\n")
    with pytest.raises(InputError, match=f"events.jsonl:2: .*{words}"):
        read(path)


def test_a_restart_brings_back_the_best_epoch_and_the_checkpoints_of_its_time():
    record = Record(GOAL)
    trial = record.add(events.Started(FIRST, {}))
    for epoch, wer in enumerate([math.nan, 5, 5, 2], 1):
        record.add(events.Reported(FIRST, epoch, {"wer": wer}, f"c{epoch}"))
    assert trial.best_epoch == 4
    assert trial.value == 2
    record.add(events.Restarted(FIRST, 3))
    assert trial.best_epoch == 2
    assert trial.value == 5
    assert list(trial.checkpoints) == [1, 2, 3]
    record.add(events.Restarted(FIRST, 1))
    assert trial.best_epoch is None
    assert trial.value is None


def test_applying_a_report_does_not_read_the_earlier_ones():
    class Counting(Goal):
        calls = []

        def cost(self, value):
            self.calls.append(value)
            return super().cost(value)

    record = Record(Counting("wer", "min"))
    record.add(events.Started(FIRST, {}))
    for epoch in range(1, 501):
        record.add(events.Reported(FIRST, epoch, {"wer": 1 / epoch}))
    assert 500 <= len(Counting.calls) <= 2 * 500


def test_only_a_trial_with_a_worker_is_running(tmp_path):
    search = begin(tmp_path)[2]
    lost, left = search.next(), search.next()
    search.lose(lost, "node died")
    assert lost.state == "cut off"
    assert left.state == "running"
    assert [trial.state for trial in RunFolder.read(tmp_path).record.trials] == ["cut off", "cut off"]  # no driver
    run, _, search = begin(tmp_path)
    search.next()
    assert [trial.state for trial in run.record.trials] == ["running", "cut off"]
    assert [trial.state for trial in read(tmp_path / "events.jsonl").trials] == ["running", "cut off"]


def test_a_report_is_answered_with_a_decision_and_its_figures():
    search = search_of(warmup_aware=False)
    feed(search, [2] * 4)
    feed(search, [4] * 4)
    assert search.report(search.next(), {"wer": 1}) == Decision(Action.CONTINUE, "place 1 of 3 at the rung of 1")
    assert search.report(search.next(), {"wer": 9}) == Decision(Action.STOP, "place 4 of 4 at the rung of 1")


def test_the_epochs_spent_never_fall_and_count_every_role():
    search = search_of(config={"x": 0.5}, asha=False, search={"trials": 2}, confirm={"top": 1, "seeds": 2})
    trial = search.next()
    for _ in range(2):
        search.report(trial, {"wer": 1})
    search.rewind(trial, 0, is_reread=True)
    for _ in range(3):
        search.report(trial, {"wer": 1})
    search.lose(trial, "killed")
    assert search.record.epochs_spent == 3
    drive(search, lambda trial: [1] * 4)
    assert [trial.epochs_spent for trial in search.record.by_id.values()] == [7, 4, 4, 4, 4, 4]


@pytest.mark.parametrize(("can_resume", "state"), [(True, "paused"), (False, "pruned")])
def test_a_decision_that_a_kill_cut_off_knows_whether_the_trial_can_resume(can_resume, state):
    search = search_of(max_epochs=8)
    for level in (10, 10.1, 10.2):
        search.report(search.next(), {"wer": level})
    trial = search.next()
    search.record.add(events.Reported(trial.id, 1, {"wer": 30}, "saved", can_resume))
    search.record.cut_off()
    Search(search.spec, search.record)
    assert trial.state == state
