"""The terminal and the pages show one answer, with the step that follows from it."""

import dataclasses
import datetime
import html
import re
import shlex
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from tests.helpers.folders import begin
from tests.helpers.reports import page_of
from tests.helpers.searches import drive, feed, write_project
from tuner.files import strict_json
from tuner.lock import locked
from tuner.outcome.summary import summarize
from tuner.record.events import Finishing
from tuner.record.folder import RunFolder
from tuner.record.heartbeat import Heartbeat
from tuner.search.search import Search
from tuner.space.document import parse_overrides
from tuner.space.load import load_space
from tuner.steering.handler import RequestHandler
from tuner.views.answer import Answer
from tuner.views.comparison import Row
from tuner.views.cost import most_cost
from tuner.views.report.widening import command_to_widen
from tuner.views.status import Status
from tuner.views.study import journal
from tuner.views.trackers.snapshot import Scrubber, snapshot_of

GRID = {"space": {"x": {"choices": list(range(9))}}, "config": {"x": 0}, "asha": False}


def begun(folder, **keys):
    (folder / "run").mkdir()
    run = RunFolder.begin(folder / "run", load_space(write_project(folder, **GRID | keys)))
    return run, Search(run.spec, run.record)


def answer_of(run, is_live=False):
    return Answer.of(run, Status.of(run, is_live))


def followed(step, cli):
    """Carry a step's commands out, with the driver's part up to where Ray would start."""
    *earlier, last = (shlex.split(command.from_anywhere())[1:] for command in step.commands)
    for words in earlier:
        assert cli(*words)[0] == 0
    verb, file, _, out, *flags = last
    assert verb == "run"
    run = RunFolder.begin(Path(out), load_space(file, parse_overrides(flags[1::2])))
    search = Search(run.spec, run.record)
    RequestHandler(run, search, print).answer_all()
    return search


def test_a_gain_comes_with_the_export_into_the_users_own_file_which_works_from_anywhere(tmp_path, cli, monkeypatch):
    (tmp_path / "my sft.yaml").write_text("x: 0  # mine\n")
    run, search = begun(tmp_path, config="my sft.yaml", search={"trials": 3, "sampler": "grid"}, confirm=True)
    drive(search, lambda trial: [value - 3 * trial.params["x"] + (trial.seed or 0) / 100 for value in (50, 40, 45, 46)])
    answer = answer_of(RunFolder.read(run.path))
    assert answer.words.headline == "Raise x from 0 to 2. WER falls from 40 to 34."
    assert [(gain.where, round(gain.size)) for gain in answer.gains] == [("In the search", 6), ("On fresh seeds", 6)]
    ((command,),) = (step.commands for step in answer.steps)
    assert command.from_anywhere() in html.unescape(page_of(run))
    monkeypatch.chdir(run.path)
    *words, _, output = shlex.split(command.from_anywhere())[1:]
    assert cli(*words)[1] == "x: 2  # mine\n"
    assert output == str(run.path / "my sft.tuned.yaml")


@pytest.mark.parametrize("is_in_a_trial", [False, True])
def test_an_interrupted_search_says_so_and_how_to_go_on(tmp_path, cli, is_in_a_trial):
    run, search = begun(tmp_path)
    feed(search, [4, 3, 2, 2])
    feed(search, [4, 3, 1, 1])
    if is_in_a_trial:
        search.report(search.next(), {"wer": 5})
    answer = answer_of(RunFolder.read(run.path))
    assert answer.words.headline.startswith("The search was interrupted")
    assert answer.words.headline in page_of(RunFolder.read(run.path))
    (step,) = answer.steps
    assert followed(step, cli).next().label == "trial 2"


@pytest.mark.parametrize("was_set_higher", [False, True])
def test_after_a_stop_the_command_that_finds_out_only_confirms(tmp_path, cli, was_set_higher):
    run, search = begun(tmp_path, search={"trials": 2 if was_set_higher else 9})
    if was_set_higher:
        cli("set", run.path, "search.trials=9")
        RequestHandler(run, search, print).answer_all()
    feed(search, [4, 3, 2, 2])
    feed(search, [4, 3, 1, 1])
    run.record.write(Finishing("me"))
    search.close()
    to_find_out, *_, to_go_on = answer_of(RunFolder.read(run.path)).steps
    assert "finished early" in to_go_on.text
    assert followed(to_find_out, cli).next().is_confirmation


def test_a_leader_that_has_not_finished_is_the_one_that_every_part_names(tmp_path):
    run, _, search = begin(tmp_path, **GRID)
    feed(search, [4, 3, 2, 2])
    search.report(search.next(), {"wer": 1})
    answer = answer_of(run, is_live=True)
    assert answer.words.headline == "Trial 1 leads so far."
    assert "has not finished. Until it has, best_config.yaml holds trial 0." in answer.words.certainty
    assert answer.comparison.heading == ["", "Trial 1", "Baseline"]


def test_a_winner_without_the_best_value_comes_first_and_says_why(tmp_path, cli):
    run, search = begun(tmp_path, search={"trials": 2}, confirm={"top": 1})
    drive(search, lambda trial: [5 + (trial.seed or 0) / 100 + trial.number * (1 if trial.seed else -1)] * 4)
    why = "Trial 0 comes first. Trial 1 has a better wer, but did not win on fresh seeds."
    assert why in page_of(run)
    out = cli("status", run.path)[1]
    assert why in out
    assert re.findall(r"(\d) +completed +4", out)[:2] == ["0", "1"]


@pytest.mark.parametrize("words", [("add", "lr=0"), ("add", "lr=-1e-3"), ("set", "space.lr.low=0")], ids=str)
def test_a_rate_of_zero_or_less_is_refused(tmp_path, cli, words):
    run, _, _ = begin(tmp_path, space={"lr": {"type": "float", "low": 1e-4, "high": 1e-2}})
    code, _, error = cli(words[0], run.path, words[1])
    assert code == 2
    assert "must be above 0" in error


def test_a_trial_starts_in_optunas_study_before_its_first_epoch(tmp_path):
    run, _, search = begin(tmp_path)
    run.record.clock = lambda: 1000
    trial = search.next()
    run.record.clock = lambda: 1060
    feed(search, [4, 3, 2, 2], trial)
    (tmp_path / "optuna.log").write_text(journal(run))
    storage = JournalStorage(JournalFileBackend(str(tmp_path / "optuna.log")))
    assert optuna.load_study(study_name="tuner", storage=storage).trials[0].duration == datetime.timedelta(seconds=60)


def test_a_trial_that_lost_on_fresh_seeds_does_not_lead_when_the_search_is_extended(tmp_path, cli):
    run, search = begun(tmp_path, search={"trials": 2}, confirm={"top": 1})
    drive(search, lambda trial: [5 + (trial.seed or 0) / 100 + trial.number * (1 if trial.seed else -1)] * 4)
    cli("set", run.path, "search.trials=3")
    RequestHandler(run, search, print).answer_all()
    search.report(search.next(), {"wer": 9})
    assert answer_of(run, is_live=True).words.headline == "Your own config leads so far."


def test_after_a_stop_the_command_that_finds_out_brings_the_trainings_that_it_needs(tmp_path, cli):
    run, search = begun(tmp_path, search={"trainings": 3})
    feed(search, [4, 3, 2, 2])
    feed(search, [4, 3, 1, 1])
    run.record.write(Finishing("me"))
    search.close()
    assert followed(answer_of(RunFolder.read(run.path)).steps[0], cli).next().is_confirmation


def test_the_way_to_go_on_keeps_the_cluster_and_names_the_arguments_of_a_python_call(tmp_path):
    space = load_space(write_project(tmp_path, **GRID))
    space.given_as = dataclasses.replace(space.given_as, address="auto")
    (tmp_path / "run").mkdir()
    RunFolder.begin(tmp_path / "run", space)
    assert "--address auto" in answer_of(RunFolder.read(tmp_path / "run")).steps[0].commands[0].from_here()

    run, _, search = begin(tmp_path / "dict", **GRID)
    feed(search, [4, 3, 2, 2])
    feed(search, [4, 3, 1, 1])
    run.record.write(Finishing("me"))
    search.close()
    assert "with trainings=9 and trials=2 and overrides={'confirm': True}" in answer_of(run).steps[0].text


def test_a_request_to_a_driver_that_is_scoring_waits_in_view_for_the_next(tmp_path, cli):
    run, _ = begun(tmp_path, search={"trials": 3})
    with locked(run.path), Heartbeat(run.path) as heartbeat:
        heartbeat.beat("scoring")
        assert "waits for the next `tuner run`" in cli("set", run.path, "search.trials=5")[1]
        assert len(Status.of(run, is_live=True).waiting) == 1


def test_the_command_that_widens_a_rate_downward_is_accepted(tmp_path, cli):
    run, _, search = begin(tmp_path, space={"lr": {"type": "float", "low": 1e-4, "high": 1e-3}})
    feed(search, [4, 3, 2, 2])
    words = shlex.split(command_to_widen(run, "lr", 1e-4, is_upward=False))
    assert "space.lr.low=1e-05" in words
    assert cli(*words[1:])[0] == 0


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("pytorch_model_fsdp_0/__0_0.distcp", "accelerate merge-weights"),
        ("zero_to_fp32.py", "zero_to_fp32.py"),
        ("lightning.ckpt/__0_0.distcp", "consolidate_checkpoint"),
    ],
)
def test_shards_are_not_called_a_model_until_they_are_merged(tmp_path, file, command):
    run, search = begun(tmp_path, search={"trials": 1})
    feed(search, [1, 1, 1, 1])
    (shard := run.path / "best_checkpoint" / file).parent.mkdir(parents=True)
    shard.touch()

    answer = answer_of(run)
    assert "model" not in answer.files[run.path / "best_checkpoint"]
    assert command in answer.steps[0].commands[0].from_here()

    (run.path / "best_checkpoint/model.safetensors").touch()
    assert answer_of(run).files[run.path / "best_checkpoint"] == "its model"


def test_a_run_that_peaks_early_is_called_too_long_in_the_users_own_key(tmp_path):
    keys = {"train": None, "command": "python f.py", "config": {"x": 0, "num_train_epochs": 48}}
    run, search = begun(tmp_path, **keys, search={"trials": 1})
    feed(search, [2, 3, 4, 5], step=[10, 20, 30, 40], total_steps=[40] * 4)

    assert "after 10 of 40 updates. Try a lower num_train_epochs." in answer_of(run).words.cautions[0]


@pytest.mark.parametrize(
    ("own", "new", "words"),
    [
        ({"lr": 2e-4}, {"lr": 6e-4}, "Raise lr from 2e-4 to 6e-4"),
        ({"lr": 1e-3}, {"lr": 0.027}, "Raise lr from 1e-3 to 2.7e-2"),
        ({"lr": 0.10001}, {"lr": 0.1}, "Lower lr from 0.10001 to 0.1"),
        ({"Warmup": 0, "lr": 0.3}, {"Warmup": 20000, "lr": 0.3}, "Raise Warmup from 0 to 20000"),
        (
            {"opt": "sgd", "lr": 0.3},
            {"opt": "adamw", "lr": 0.1},
            "Lower lr from 0.3 to 0.1, and change opt from sgd to",
        ),
        ({}, {"lr": 6e-4}, "Set lr to 6e-4"),
        (dict.fromkeys("abcde", 1), dict.fromkeys("abcde", 2), "Raise a from 1 to 2, raise b from 1 to 2, raise c"),
    ],
)
def test_the_answer_opens_with_the_change_in_the_users_own_keys(tmp_path, own, new, words):
    space = {key: {"choices": [value]} for key, value in new.items()}
    run, _, search = begin(tmp_path, config=own, space=space, asha=False, search={"sampler": "grid"})
    drive(search, lambda trial: [9 - trial.number] * 4)
    assert answer_of(run).words.headline.startswith(words)


def unclear(folder, gain):
    """A search whose budget ends after the first test, of a gain that is small beside the noise."""
    run, search = begun(folder, space={"x": {"choices": [1]}}, search={"trainings": 5}, confirm=True)

    def score(trial):
        noise = -((-1) ** trial.seed) * (1 + trial.seed / 1000) if trial.seed else 0
        return [50 - gain * trial.number + noise * (trial.number or -1)] * 4

    drive(search, score)
    return RunFolder.read(run.path), score


def test_an_unclear_verdict_has_one_price_and_its_command_keeps_to_that(tmp_path, cli):
    run, score = unclear(tmp_path, gain=2.5)
    answer = answer_of(run)
    assert Status.of(run, False).result.confirmation.verdict == "unclear"
    (price,) = re.findall(r"(\d+) (?:more trainings|seeds or more)", str(answer.words))

    search = followed(answer.steps[0], cli)
    drive(search, score)
    result = Status.of(RunFolder.read(run.path), False).result
    assert 5 < result.trainings.total <= 5 + int(price)
    assert result.confirmation.verdict == "better"


def test_a_verdict_that_is_too_dear_to_settle_gets_no_command_to_find_out(tmp_path):
    run, _ = unclear(tmp_path, gain=1)
    answer = answer_of(run)
    assert answer.words.certainty.endswith("more trainings, which is hardly worth it.")
    assert Status.of(run, False).result.confirmation.verdict == "unclear"
    assert [step.text for step in answer.steps] == ["Go on training as you do. best_config.yaml is your own config"]
    assert "% of the budget" not in page_of(run).partition("<script>")[0]


def test_the_score_of_a_stopped_baseline_is_marked_as_partial_and_gives_no_gain(tmp_path):
    run, search = begun(tmp_path, search={"trials": 2})
    baseline = search.next()
    for value in (90, 80):
        search.report(baseline, {"wer": value})
    search.stop(baseline, "me")
    feed(search, [60, 50, 40, 40])

    answer = answer_of(run)
    assert answer.comparison.rows[-1] == ["wer", "40", "80 (partial: 2 of 4 epochs)"]
    assert "80" not in answer.words.headline
    assert not answer.gains
    assert summarize(run).baseline.is_partial

    # Nor does it stand beside the winner's where it could not be marked.
    row = Row.of(run, Status.of(run, False))
    assert (row.baseline, row.best, row.gain) == (None, 40, None)
    (run.path / "summary.json").write_text(strict_json(dataclasses.asdict(summarize(run))))
    in_trackers, _ = snapshot_of(run, "ended", Scrubber([], []))
    assert in_trackers.figures == {"trainings": 1.5, "best_wer": 40}


@pytest.mark.parametrize(("own", "name"), [([1, 2, 3, 4], "epoch"), ([0.25, 0.5, 0.75, 1], "evaluation")])
def test_evaluations_that_are_not_the_programs_epochs_are_called_evaluations(tmp_path, cli, own, name):
    run, search = begun(tmp_path, search={"trials": 1})
    feed(search, [4, 3, 2, 2], epoch=own)
    shown = cli("status", run.path)[1].replace(str(tmp_path), "")
    assert set(re.findall("epoch|evaluation", shown)) == {name}


def test_a_programs_price_has_no_epochs_until_it_has_shown_what_it_reports(tmp_path):
    run, search = begun(tmp_path, train=None, command="python f.py ${args}", search={"trainings": 2})
    assert most_cost(run.spec, run.record) == "at most 2 trainings"

    feed(search, [4, 3, 2, 2], epoch=[0.25, 0.5, 0.75, 1])
    assert most_cost(run.spec, run.record).startswith("at most 2 trainings (8 evaluations)")
