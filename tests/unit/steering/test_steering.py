"""Requests and changed ranges, without Ray."""

import concurrent.futures
import html
import json
import re
import shlex

import pytest

from tests.helpers.folders import begin, bowl
from tests.helpers.reports import page_of
from tests.helpers.searches import X, drive, feed, write_project
from tuner.errors import InputError
from tuner.lock import locked
from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.search.samplers.observations import observe
from tuner.space.load import load_space
from tuner.steering import client
from tuner.steering.handler import RequestHandler
from tuner.steering.inbox import Inbox
from tuner.steering.requests import Add, Envelope, Set, StopRun
from tuner.views.time_left import seconds_left

KEYS = {"space": X | {"kind": {"choices": ["a", "b"]}}, "config": {"x": 0.5, "kind": "a", "decay": 0.1}}


class Driver:
    """All of a driver but its workers."""

    def __init__(self, folder, cli, **keys):
        self.folder, self.cli = folder, cli
        self.run, _, self.search = begin(folder, **keys)
        self.said = []
        self.handler = RequestHandler(self.run, self.search, self.said.append)
        self.handler.answer_all()

    def ask(self, command, *words, expect=0):
        with locked(self.folder), self.handler.in_background():
            code, out, error = self.cli(command, self.folder, *words)
        assert code == expect, out + error
        return out + error


@pytest.fixture
def start(tmp_path, cli):
    """Each call is a new driver in the same folder, as after `kill -9`."""
    return lambda **keys: Driver(tmp_path / "run", cli, **(KEYS | keys))


def test_a_stopped_trial_is_pruned_by_name_and_teaches_the_sampler_nothing(start):
    driver = start()
    feed(driver.search, [9, 8, 7, 6])
    trial = driver.search.next()
    driver.search.report(trial, {"wer": 99})
    assert "Stopped trial 1" in driver.ask("stop", 1)
    again = start()
    assert again.run.record.trials[1].state == "pruned"
    assert re.fullmatch(r"stopped by \S+ \(tuner stop\)", again.run.record.trials[1].reason)
    assert len(observe(again.search.planner.forecaster).points) == 1
    assert re.search(r"\(tuner stop\)</span>.*Stopped trial 1", page_of(again.run))


def test_a_trial_that_waits_for_a_worker_can_be_stopped(start):
    start().search.next()
    driver = start()
    driver.ask("stop", 0)
    assert driver.search.next().number == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("stop 7", "no trial 7. The trials are 0 to 0"),
        ("stop 0", "already ended"),
        ("add x=0.2 --like 7", "no trial 7"),
        ("add", "Say what to try"),
        ("add kimd=b", "Did you mean 'kind'"),
        ("add decay=0.2", "fixed in `config`"),
        ("add kind=c", 'not one of "a", "b"'),
        ("add x=high", "searched as a number"),
        ("add x=nan", "searched as a number"),
        ("add x=0.5", "Trial 0 has this very config"),
        ("add x", "write KEY=VALUE"),
        ("set search.trials=30 space.x.low=2", "low (2) is above high (1)"),
        ("set search.trials=0", "greater than or equal to 1"),
        ("set search.trails=30", "Did you mean 'search.trials'"),
        ("set space.x.hihg=2", "Did you mean 'high'"),
        ("set space.kimd.high=2", "Did you mean 'kind'"),
        ("set space.kimd.choices=[a]", "Did you mean 'kind'"),
        ("set space.kimd={choices:[a]}", "Did you mean 'kind'"),
        ("set space.x.step=1e-30", "too small"),
        ("set space.x=null", "stays searched"),
        ("set space.x.when={kind:[c]}", "can never hold"),
        ("set train=other.py:train", "only those can be set"),
        ("set config.decay=1", "only those can be set"),
        ("set search.seed=1", "only those can be set"),
    ],
)
@pytest.mark.parametrize("is_live", [True, False])
def test_a_bad_request_exits_2_with_the_cause_and_changes_nothing(start, cli, words, cause, is_live):
    driver = start()
    feed(driver.search, [1])
    before = driver.run.events.read_bytes(), driver.search.spec
    command, *rest = [word.replace(":[", ": [") for word in words.split()]
    if is_live:
        assert cause in driver.ask(command, *rest, expect=2)
    else:
        code, _, error = cli(command, driver.folder, *rest)
        assert code == 2
        assert ("No trials are running" if command == "stop" else cause) in error
    assert (driver.run.events.read_bytes(), driver.search.spec) == before
    assert not list(driver.folder.glob("requests/*"))


def test_an_added_config_is_next_outlives_its_driver_and_runs_once(start):
    driver = start(search={"trials": 2})
    feed(driver.search, [5])
    best = feed(driver.search, [1])
    assert "outside the range" in driver.ask("add", "x=3")
    driver.ask("add", "kind=b", "--like", 0)
    search = start(search={"trials": 2}).search
    assert [trial.params for trial in drive(search, bowl)[2:]] == [best.params | {"x": 3}, {"x": 0.5, "kind": "b"}]
    assert not start(search={"trials": 2}).search.planner.has_work()


def test_requests_at_the_same_time_all_count(start):
    driver = start()
    feed(driver.search, [1])
    requests = [Add({"x": n / 100}) for n in range(8)] + [Set({"space.x.low": -1}), Set({"space.x.high": 2})]
    with locked(driver.folder), driver.handler.in_background(), concurrent.futures.ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda request: client.send(driver.folder, request, "test"), requests))
    assert sorted(driver.search.next().params["x"] for _ in range(8)) == [n / 100 for n in range(8)]
    assert driver.search.spec.space["x"].bounds == (-1, 2)


def test_a_request_counts_once_if_the_driver_dies_before_it_answers(start):
    driver = start()
    feed(driver.search, [1])
    envelope = Envelope("1-a", "me", Set({"search.trials": 5}))
    Inbox(driver.folder).post(envelope)
    start().ask("set", "search.trials=6")
    Inbox(driver.folder).post(envelope)
    (driver.folder / "requests/junk.json").write_text("{")
    again = start()
    assert again.run.spec.search.trials == 6
    assert len(again.run.record.steering) == 2
    assert Inbox(driver.folder).waiting() == []


def test_without_a_driver_requests_wait_and_build_on_each_other(start, cli):
    driver = start(search={"trials": 1})
    feed(driver.search, [1])
    assert "waits for the next `tuner run`" in cli("set", driver.folder, "space.kind.choices=[a, b, c]")[1]
    assert cli("add", driver.folder, "kind=c")[0] == 0
    assert "Waiting for the next `tuner run`: add kind=c" in cli("status", driver.folder)[1]
    assert start(search={"trials": 1}).search.next().params == {"x": 0.5, "kind": "c"}


def test_the_later_of_a_request_and_an_edit_holds(start):
    driver = start(search={"trials": 5})
    feed(driver.search, [1])
    driver.ask("set", "search.trials=9", "search.concurrency=2", "space.x.high=3")
    assert start(search={"trials": 5}).run.spec.search.trials == 9
    start(search={"trials": 7})
    spec = RunFolder.read(driver.folder).spec
    assert spec.search.trials == 7
    assert spec.concurrency == 2
    assert spec.space["x"].high == 3


def test_finishing_outlives_a_kill_confirms_and_lets_the_next_run_go_on(start):
    keys = {"confirm": {"top": 1, "seeds": 2}, "search": {"trials": 4}}
    driver = start(**keys)
    feed(driver.search, [5])
    driver.search.next()
    driver.ask("stop")
    search = start(**keys).search
    assert len(drive(search, bowl)) == 2
    assert len(search.record.confirmations) == 4
    search.close()
    assert len(drive(start(**keys).search, bowl)) == 4


def test_a_key_that_had_its_default_can_be_searched(start):
    driver = start(search={"trials": 8})
    drive(driver.search, bowl)
    driver.ask("set", "space.lora.rank={choices: [4, 8]}", "search.trials=10")
    trials = drive(driver.search, bowl)
    assert ["lora.rank" in trial.params for trial in trials] == [False] * 8 + [True] * 2
    assert len(observe(driver.search.planner.forecaster).points) == 10
    assert "lora.rank" in page_of(driver.run)


def test_a_built_in_task_refuses_what_it_could_not_train(start, parallel_text):
    space = {"learning_rate": {"type": "float", "low": 1e-3, "high": 1e-2}}
    driver = start(train="seq2seq", config=parallel_text, space=space)
    assert "learning_rate: must" in driver.ask("set", "space.learning_rate.low=-1", expect=2)
    assert "learning_rate: must" in driver.ask("add", "learning_rate=-1", expect=2)
    assert "Did you mean 'warmup_steps'" in driver.ask("set", "space.warmup_step.choices=[1, 2]", expect=2)
    assert "ignores it" in driver.ask("set", "space.decay_ratio.choices=[0.1, 0.2]", expect=2)
    driver.ask("set", "space.warmup_steps.choices=[1, 2]")


@pytest.mark.parametrize(
    ("param", "best", "wider"),
    [
        ({"type": "float", "low": 1e-4, "high": 1e-2, "log": True}, max, (1e-4, 0.1)),
        ({"type": "int", "low": 100, "high": 500, "step": 100}, min, (0, 500)),
        ({"type": "float", "low": 0.1, "high": 0.9}, max, (0.1, 0.95)),
        ({"choices": [4, 16, 64]}, max, [4, 16, 64, 256]),
    ],
)
def test_the_command_that_the_report_advises_widens_the_range(start, cli, monkeypatch, param, best, wider):
    monkeypatch.setattr("tuner.views.report.analysis.Surface.chance_of_improving_at", lambda *_, **__: 1)
    ends = param.get("choices") or [param["low"], param["high"]]
    keys = {"space": {"my key": param}, "config": {"my key": best(ends)}, "search": {"trials": 1}}
    driver = start(**keys)
    feed(driver.search, [1])
    assert cli(*shlex.split(html.unescape(re.search("<pre>.*tuner (set .*?)</pre>", page_of(driver.run))[1])))[0] == 0
    again = start(**keys)
    assert again.run.spec.space["my key"].extremes() == wider
    assert again.search.planner.has_work()


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp", "random"])
def test_enqueued_configs_follow_the_baseline_once_each_and_the_sampler_fills_them_in(start, sampler):
    entries = [{"x": 0.5, "kind": "a"}, {"x": 0, "kind": "b"}, {"x": 7}]
    drive(start(search={"enqueue": entries, "trials": 2, "sampler": sampler}).search, bowl)
    search = start(search={"enqueue": [{"kind": "b"}, *entries], "trials": 6, "sampler": sampler}).search
    params = [trial.params for trial in drive(search, bowl)]
    assert params[1] == entries[1]
    assert params[2]["kind"] == "b"
    assert params[3]["x"] == 7
    assert all(search.spec.holds(one) for one in [params[2], *params[4:]])


def test_a_bad_enqueued_config_is_named_with_its_line(tmp_path):
    space = write_project(tmp_path, search={"enqueue": [{"x": 0.1}, {"y": 1}]})
    line = space.read_text().splitlines().index("  - y: 1") + 1
    with pytest.raises(InputError, match=f"s.yaml:{line}: search.enqueue.1.y: is not searched"):
        load_space(space)


def test_the_time_left_follows_the_pace_the_budget_and_the_confirmation(start, cli):
    driver = start(asha=False, search={"trials": 6}, confirm={"top": 1, "seeds": 2})
    search, record = driver.search, driver.run.record
    now = [0]
    record.clock = lambda: now[0]
    pair = [search.next(), search.next()]
    assert seconds_left(search.spec, record) is None
    now[0] = 50
    for trial in pair:
        search.report(trial, {"wer": 1})
    assert seconds_left(search.spec, record) is None  # most of that was the workers' start
    now[0] = 60
    for trial in pair:
        search.report(trial, {"wer": 0.9})
    # Two at a time, at 10 s an epoch: 2 epochs of these, 4 more trials of 4, and 4 confirmation runs of 4.
    assert seconds_left(search.spec, record) == 20 + 80 + 80
    driver.ask("stop")
    status = json.loads(driver.ask("status", "--json"))
    assert status["live"]
    assert status["seconds_left"] == 20 + 80
    assert status["epochs_trained"] == 4
    assert "about 1m 40s left" in driver.ask("status")
    status = json.loads(cli("status", driver.folder, "--json")[1])
    assert not status["live"]
    assert status["seconds_left"] is None
    assert set(status) == {*vars(summarize(driver.run)), "live", "seconds_left"}


def test_an_edit_beats_a_waiting_request_and_a_flag_that_is_left_out_does_not(start, cli):
    driver = start(search={"trials": 3})
    feed(driver.search, [1])
    cli("set", driver.folder, "search.trials=5", "search.concurrency=2")
    driver = start(search={"trials": 100})
    assert driver.run.spec.search.trials == 100
    assert driver.run.spec.concurrency == 2
    driver.ask("set", "search.trials=60")
    assert start().run.spec.search.trials == 60


def test_requests_outlive_a_repair_of_the_space_before_the_first_report(start):
    driver = start()
    driver.ask("add", "x=0.2")
    driver.ask("set", "search.trials=60")
    search = start(space=KEYS["space"] | {"x": X["x"] | {"high": 2}}).search
    assert search.spec.search.trials == 60
    assert [search.next().params["x"] for _ in range(2)] == [0.5, 0.2]


def test_a_key_that_was_set_may_leave_the_config_and_the_rest_stays_as_it_is(start):
    config = {"x": 0.5, "kind": "a", "weights": {"rare": 1.0}}
    driver = start(config=config | {"decay": 0.1})
    feed(driver.search, [1])
    driver.ask("set", "space.decay.choices=[0.1, 0.2]")
    assert start(config=config).run.spec.config == config | {"decay": 0.1}


def test_stopping_a_confirmation_run_withdraws_its_config_alone(start):
    driver = start(search={"trials": 3}, confirm={"top": 2, "seeds": 2}, asha=False)
    for value in (3, 1, 2):
        feed(driver.search, [value])
    assert driver.search.next().number == 1
    assert "gets no more seeds" in driver.ask("stop", 1)
    drive(driver.search, lambda trial: [(3 if trial.number == 0 else 2) + trial.seed / 100])
    result = summarize(driver.run)
    assert result.best.trial == 2
    assert result.confirmation.verdict == "better"
    assert len(driver.run.record.confirmations) == 5


def test_a_search_that_was_killed_between_trials_has_not_ended(start, cli):
    driver = start(search={"trials": 2})
    feed(driver.search, [1])
    assert "To go on with the search" in cli("status", driver.folder)[1]
    feed(driver.search, [1])
    assert json.loads(cli("status", driver.folder, "--json")[1])["seconds_left"] == 0


def test_stopping_a_trial_of_the_search_says_nothing_of_confirmation(start):
    driver = start()
    driver.search.next()
    assert "confirmation" not in driver.ask("stop", 0)


def test_an_added_config_may_take_what_is_held_back_to_confirm_and_is_told_of_too_low_a_budget(start):
    driver = start(search={"trainings": 8}, confirm=True, asha=False)
    for value in (9, 8, 7, 6, 5):
        feed(driver.search, [value] * 4)
    for x in (0.1, 0.2, 0.3):
        assert "too low" not in driver.ask("add", f"x={x}")
    assert "the budget is too low" in driver.ask("add", "x=0.4")

    assert [feed(driver.search, [9] * 4).params["x"] for _ in range(3)] == [0.1, 0.2, 0.3]
    assert driver.search.next() is None


def test_a_stop_by_name_ends_that_run_alone(start):
    driver = start(search={"trials": 2}, confirm={"top": 1, "seeds": 2}, asha=False)
    feed(driver.search, [9] * 4)
    best = feed(driver.search, [5] * 4)
    runs = list(iter(driver.search.next, None))
    first, second = (run for run in runs if run.number == best.number)

    with locked(driver.folder), driver.handler.in_background():
        with pytest.raises(InputError, match="Trial 1 has already ended"):  # its dialog was left open
            client.send(driver.folder, StopRun(best.name), "live page")
        client.send(driver.folder, StopRun(first.name), "live page")
    assert (first.state, second.state) == ("pruned", "running")
