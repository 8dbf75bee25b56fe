"""`when`, `constraints` and `tradeoff`."""

import json
import math
import random

import pytest
import yaml

from tests.helpers.folders import begin
from tests.helpers.reports import page_of
from tests.helpers.searches import X, drive, feed, search_of, space_of, summary_of, write_project
from tests.helpers.spaces import slower_is_better
from tuner.errors import InputError
from tuner.outcome.summary import summarize
from tuner.space.load import load_space
from tuner.views.outputs import Outputs

SAMPLERS = ["auto", "tpe", "gp", "random", "grid"]
TREE = {
    "nesterov": {"choices": [True, False], "when": {"momentum": 0.9}},
    "momentum": {"choices": [0, 0.9], "when": {"optimizer": ["sgd"]}},
    "optimizer": {"choices": ["adamw", "sgd", "lion"]},
    "decay": {"type": "int", "low": 1, "high": 2, "when": {"optimizer": ["adamw", "lion"], "fixed": ["yes"]}},
}
CONFIGS = [
    *({"optimizer": name, "decay": decay} for name in ("adamw", "lion") for decay in (1, 2)),
    {"momentum": 0, "optimizer": "sgd"},
    *({"nesterov": flag, "momentum": 0.9, "optimizer": "sgd"} for flag in (True, False)),
]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_tries_each_config_of_a_conditional_space_once_across_a_resume(tmp_path, sampler, cli):
    config = {"optimizer": "adamw", "decay": 1, "fixed": "yes"}
    for trials in (4, 99):
        keys = {"search": {"sampler": sampler, "trials": trials}, "confirm": {"top": 1, "seeds": 2}}
        run, retention, search = begin(tmp_path, space=TREE, config=config, **keys)
        drive(search, lambda trial: [2 - trial.params.get("nesterov", 0) + (trial.seed or 0) / 100] * 4)
    assert run.spec.size == 7
    assert sorted(json.dumps(trial.params) for trial in run.record.trials) == sorted(map(json.dumps, CONFIGS))
    result = Outputs(run, retention).finish()
    assert result.baseline.trial == 0
    assert result.confirmation.verdict == "better"
    exported = yaml.safe_load(cli("export", tmp_path)[1])
    assert [exported[key] for key in TREE] == [True, 0.9, "sgd", 1]


def test_an_enqueued_conditional_key_brings_its_condition():
    search = search_of(space=TREE, config={"fixed": "yes"}, search={"enqueue": [{"nesterov": True}]})
    assert search.next().params == CONFIGS[-2]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (
            ["a: {choices: [1, 2], when: {b: 1}}", "b: {choices: [1, 2], when: {a: 1}}"],
            ":6: .*a depends on b depends on a",
        ),
        (["a: {choices: [1, 2], when: {a: 1}}"], ":6: .*circular"),
        (["a: {choices: [u, v]}", "b: {choices: [1], when: {a: [w]}}"], ':7: .*never hold: a is one of "u", "v"'),
        (["a: {choices: [u, v]}", "b: {choices: [1], when: {a: []}}"], ":7: .*never hold"),
        (["a: {type: float, low: 0, high: 1}", "b: {choices: [1], when: {a: 0.5}}"], ":7: .*never hold.*step"),
        (["a: {choices: [1], when: {schedule: wsd}}"], ':6: .*never hold.*`config` has "linear"'),
        (["a: {choices: [1], when: {shedule: wsd}}"], ":6: .*Did you mean 'schedule'"),
        (
            ["a: {choices: [u, v]}", "b: {choices: [1], when: {a: u}}", "c: {choices: [1], when: {a: v, b: 1}}"],
            ":8: .*never hold.*different values of a",
        ),
    ],
)
def test_a_when_that_is_circular_or_can_never_hold_is_refused_with_its_line(tmp_path, lines, words):
    head = "train: f.py:train\nmetric: wer\nmax_epochs: 1\nconfig: {schedule: linear}\nspace:\n"
    (tmp_path / "s.yaml").write_text(head + "".join(f"  {line}\n" for line in lines))
    with pytest.raises(InputError, match=f"s.yaml{words}"):
        load_space(tmp_path / "s.yaml")


def test_a_built_in_task_takes_a_key_that_only_one_schedule_reads(tmp_path, parallel_text, cli):
    space = {"schedule": {"choices": ["linear", "wsd", "plateau"]}}
    space["decay_ratio"] = {"type": "float", "low": 0.05, "high": 0.8, "when": {"schedule": ["wsd"]}}
    code, out, _ = cli("run", write_project(tmp_path, train="seq2seq", config=parallel_text, space=space), "--dry-run")
    assert code == 0
    assert 'decay_ratio: float from 0.05 to 0.8, when schedule is "wsd"' in out


@pytest.mark.parametrize("warmup_aware", [True, False])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_winner_meets_the_constraints_and_was_not_pruned_for_one_that_does_not(tmp_path, sampler, warmup_aware):
    keys = {"space": {"x": {"choices": [1, 0.875, 0.75, 0.625, 0.125, 0.25, 0.5]}}, "config": {"x": 1}}
    keys |= {"constraints": {"speed": {"min": 50}}, "search": {"sampler": sampler}, "warmup_aware": warmup_aware}
    run, _, search = begin(tmp_path, **keys)
    slower_is_better(search)
    result = summarize(run)
    assert result.best.params == {"x": 0.5}
    assert result.trials[result.best.trial].state == "completed"
    assert "its speed is 0, and must be at least 50" in result.conclusion


def test_a_trial_is_pruned_for_a_constraint_only_if_such_values_do_not_move_that_far():
    search = search_of(constraints={"speed": {"min": 50}, "cer": {"max": 10}})
    for best in (6, 5, 4):
        feed(search, [best + 3, best + 2, best + 1, best], speed=[60, 61, 60, 62], cer=[80, 40, 20, 9])
    assert feed(search, [4, 3, 2, 1], speed=[49, 50, 51, 51], cer=[95, 50, 20, 9]).state == "completed"
    slow = feed(search, [3, 2, 1, 0], speed=[20] * 4, cer=[80, 40, 20, 9])
    assert slow.state == "pruned"
    assert slow.epochs == 1
    assert "speed is 20 and must be at least 50" in slow.reason


def test_a_constraint_is_read_at_the_best_epoch_or_from_a_report_of_its_own(tmp_path):
    run, _, search = begin(tmp_path, constraints={"cer": {"max": 5}}, asha=False)
    feed(search, [1, 2], eval_cer=[6, 1])
    feed(search, [1.5, 2])
    assert summarize(run).best is None
    for value, reports in [(4, [{"cer": 5}, {"wer": 4}]), (3, [{"wer": 3}, {"cer": 5}])]:
        trial = search.next()
        for report in reports:
            search.report(trial, report)
        search.finish(trial)
        assert summarize(run).best.value == value


def test_if_every_trial_breaks_a_constraint_there_is_no_best_and_the_nearest_is_named(tmp_path, cli):
    keys = {"space": {"x": {"choices": [0.5, 0.25, 0.75]}}, "search": {"sampler": "grid"}}
    run, retention, search = begin(tmp_path / "run", **keys)
    slower_is_better(search)
    Outputs(run, retention).finish()
    space = write_project(tmp_path, constraints={"speed": {"min": 90}}, **keys)
    code, out, _ = cli("run", space, "--out", "run")
    assert code == 1
    assert summary_of(run.path)["best"] is None
    assert not (run.path / "best_config.yaml").exists()
    assert "The nearest is trial 1: its speed is 75, and must be at least 90." in out


@pytest.mark.parametrize(("lucky", "best"), [({1}, {"x": 2}), ({1, 2, 3}, None)])
def test_confirmation_rules_out_a_config_that_met_a_constraint_by_luck(tmp_path, lucky, best):
    keys = {"space": {"x": {"choices": [1, 2]}}, "constraints": {"speed": {"min": 50}}, "config": {"x": 3}}
    run, _, search = begin(tmp_path, confirm={"top": 2, "seeds": 2}, **keys)
    while trial := search.next():
        is_slow = trial.seed is not None and trial.params["x"] in lucky
        feed(search, [trial.params["x"] + (trial.seed or 0) / 100], trial, speed=[45 if is_slow else 51])
    result = summarize(run)
    assert (result.best and result.best.params) == best
    assert "breaks a constraint" in result.conclusion


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_front_holds_what_no_other_beats_on_both(tmp_path, sampler, cli):
    table = {0: (1, 10), 1: (2, 30), 2: (3, 20), 3: (4, 40), 4: (4, 35), 5: (9, 90), 6: (10, 999), 7: (0, math.nan)}
    keys = {"tradeoff": {"metric": "speed", "mode": "max"}, "constraints": {"speed": {"max": 100}}}
    run, _, search = begin(tmp_path, space={"x": {"choices": list(table)}}, search={"sampler": sampler}, **keys)
    while trial := search.next():
        wer, speed = table[trial.params["x"]]
        feed(search, [wer] * 4, trial, speed=[speed] * 4)
    result = summarize(run)
    assert sorted(result.trials[number].params["x"] for number in result.front) == [0, 1, 3, 5]
    assert result.best.params == {"x": 0}
    assert page_of(run).partition('id="front"')[2].partition("</table>")[0].count("<tr>") == 5
    last = result.front[-1]
    assert yaml.safe_load(cli("export", tmp_path, "--trial", last)[1])["x"] == result.trials[last].params["x"]


def test_auto_spreads_along_the_front():
    search = search_of(space=X | {"y": X["x"]}, tradeoff={"metric": "speed", "mode": "max"}, search={"trials": 36})
    while trial := search.next():
        x, y = trial.params.values()
        feed(search, [20 - 10 * x + 30 * (y - 0.3) ** 2] * 4, trial, speed=[110 - 100 * x] * 4)
    on_it = [trial.params["x"] for trial in search.record.trials[12:] if abs(trial.params["y"] - 0.3) < 0.1]
    assert len(on_it) > 12
    assert {min(2, int(3 * x)) for x in on_it} == {0, 1, 2}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"constraints": {"cer": {}}}, "constraints.cer: give `min`, `max` or both"),
        ({"constraints": {"cer": {"min": 2, "max": 1}}}, r"min \(2\) is above max"),
        ({"constraints": {"cer": {"maxx": 1}}}, "Did you mean 'max'"),
        ({"tradeoff": {"metric": "speed"}}, "tradeoff.metric: is a lower or a higher"),
        ({"tradeoff": {"metric": "wer"}}, "own metric"),
    ],
)
def test_bad_aims_are_named(keys, words):
    with pytest.raises(InputError, match=words):
        search_of(**keys)


SWITCH = {"choices": [True, False]}
THREE = {"choices": [1, 2, 3]}


def size_of(space):
    return load_space(space_of(space=space)).spec.size


def test_many_switches_are_counted_without_trying_each_combination():
    switches = {f"f{n}": SWITCH for n in range(40)}
    each_its_own = {f"v{n}": THREE | {"when": {f"f{n}": [True]}} for n in range(40)}
    assert size_of(switches | each_its_own) == 4**40
    assert size_of(switches | {"v": THREE | {"when": {key: [True] for key in switches}}}) == 2**40 + 2


def test_a_long_chain_of_conditions_with_two_parents_each_is_counted():
    chain = {f"f{n}": THREE | {"when": {f"f{m}": [1, 2] for m in range(max(0, n - 2), n)}} for n in range(45)}
    assert size_of(chain) == 2**46 - 1


@pytest.mark.parametrize("seed", range(30))
def test_the_count_of_configs_is_the_length_of_the_grid(seed):
    draw = random.Random(seed)
    space = {}
    for n in range(7):
        parents = draw.sample(list(space), min(n, draw.randint(0, 2)))
        space[f"p{n}"] = THREE | {"when": {parent: [1, draw.choice([2, 3])] for parent in parents}}
    spec = load_space(space_of(space=space)).spec
    assert spec.size == len(list(spec.conditions.grid()))
