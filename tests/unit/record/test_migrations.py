"""A folder of an earlier release reads as one of today's, before and after a driver has migrated it."""

import json
import os
import shutil
from unittest import mock

import pytest

from tests.helpers.folders import Driver, contents_of
from tests.helpers.searches import ROOT, summary_of
from tuner.errors import InputError
from tuner.outcome.summary import summarize
from tuner.record.events import Confirming
from tuner.record.folder import RunFolder
from tuner.record.inputs import Inputs
from tuner.record.migrations.inputs import digest
from tuner.record.migrations.tasks import refuse_to_mix
from tuner.record.warm_start import counted_trials, earlier_searches
from tuner.space.load import load_space
from tuner.views.outputs import Outputs
from tuner.views.status import Status

FIXTURES = ["format_1", "format_2", "format_2_scored", "format_3", "format_3_scored"]
DRIVER_OF_2_0 = {"event": "open", "format": 3}


@pytest.fixture
def copied(tmp_path):
    def copy(fixture):
        """Copy a project into the test's folder, and return its run folder."""
        shutil.copytree(ROOT / "tests" / fixture, tmp_path, dirs_exist_ok=True)
        return tmp_path / "run"

    return copy


def take_up(run, **options):
    return RunFolder.begin(run, load_space(run.parent / "space.yaml"), **options)


def migrated(run):
    """Let a driver take the folder up, and read what it has left on the disk."""
    take_up(run)
    return RunFolder.read(run)


before_and_after = pytest.mark.parametrize("opened", [RunFolder.read, migrated])


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def append(run, *rows):
    with (run / "events.jsonl").open("a") as events:
        events.writelines(json.dumps(row | {"time": 2e9}) + "\n" for row in rows)


def trial_with_equal_epochs(number):
    """The lines of a trial whose two epochs differ only in the loss."""
    return [
        {"event": "start", "trial": number, "params": {"level": 0.5}},
        {"event": "report", "trial": number, "epoch": 1, "metrics": {"wer": 1.0, "loss": 0.5}},
        {"event": "report", "trial": number, "epoch": 2, "metrics": {"wer": 1.0, "loss": 0.4}},
    ]


# Every format


@pytest.mark.parametrize("fixture", FIXTURES)
def test_reading_changes_nothing_on_the_disk(copied, fixture):
    run = copied(fixture)
    before = contents_of(run)
    summarize(RunFolder.read(run))
    assert contents_of(run) == before


@before_and_after
@pytest.mark.parametrize("fixture", FIXTURES)
def test_the_winner_its_epoch_and_its_checkpoint_stay(copied, fixture, opened):
    run = copied(fixture)
    stored = summary_of(run)["best"]
    best = summarize(opened(run)).best
    assert (best.trial, best.epoch, best.checkpoint_epoch) == (
        stored["trial"],
        stored["epoch"],
        stored["checkpoint_epoch"],
    )


@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_folder_is_migrated_once(copied, fixture):
    run = copied(fixture)
    events = take_up(run).events.read_bytes()
    assert take_up(run).events.read_bytes() == events


@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_driver_that_dies_between_the_record_and_the_settings_loses_nothing(copied, fixture):
    run = copied(fixture)
    before = summarize(RunFolder.read(run))
    with mock.patch.object(RunFolder, "_write_settings", side_effect=OSError), pytest.raises(OSError):
        take_up(run)
    assert summarize(RunFolder.read(run)) == before
    assert summarize(migrated(run)) == before


def test_a_damaged_line_is_named(copied):
    run = copied("format_2")
    append(run, {"event": "report", "trial": 0})
    with pytest.raises(InputError, match=r"events.jsonl:\d+: this line of the record is damaged"):
        RunFolder.read(run)


# Trials


@before_and_after
def test_a_crash_of_1x_gets_its_cause(copied, opened):
    assert opened(copied("format_2")).record.trials[3].cause == "crashed"


@before_and_after
def test_of_equal_epochs_a_trial_of_1x_keeps_the_first(copied, opened):
    run = copied("format_2")
    append(run, *trial_with_equal_epochs(5))
    assert opened(run).record.trials[5].best_epoch == 1


@before_and_after
def test_of_equal_epochs_a_trial_that_2_0_added_keeps_the_lower_loss(copied, opened):
    run = copied("format_2")
    append(run, DRIVER_OF_2_0, *trial_with_equal_epochs(5))
    assert opened(run).record.trials[5].best_epoch == 2


@before_and_after
def test_a_checkpoint_that_1x_deleted_is_not_offered(copied, opened):
    run = copied("format_2")
    (deleted,) = run.glob("checkpoints/trial_0001-*")
    shutil.rmtree(deleted)
    assert deleted.name in opened(run).record.trials[1].deleted


@before_and_after
def test_the_winner_keeps_its_checkpoint_where_only_best_checkpoint_is_left(copied, opened):
    run = copied("format_2")
    shutil.rmtree(next(run.glob("checkpoints/trial_0000-*")))
    assert summarize(opened(run)).best.checkpoint_epoch == 4


@before_and_after
@pytest.mark.parametrize(
    ("fixture", "checks"), [("format_2", {"config spelling", "cut short", "dev split"}), ("format_3", {"dev split"})]
)
def test_the_checks_that_a_release_lacked_are_waived(copied, opened, fixture, checks):
    assert opened(copied(fixture)).record.waived == checks


# Confirmation and the end


@before_and_after
def test_the_confirmation_runs_of_1x_get_their_settings(copied, opened):
    assert opened(copied("format_2_scored")).record.rounds == [Confirming(max_seeds=3, seed_key="seed")]


def test_the_confirmation_of_a_format_2_folder_outlasts_its_settings(copied, tmp_path):
    run = copied("format_2_scored")
    before = summary_of(run)
    replace(tmp_path / "space.yaml", "confirm: {top: 1, seeds: 2, max_seeds: 3}", "")
    for _ in range(2):
        driver = Driver(run, tmp_path / "space.yaml")
        assert driver.run.spec.confirm is None
        Outputs(driver.run, driver.retention).finish()
        assert summary_of(run)["confirmation"] == before["confirmation"]
    assert not list(tmp_path.glob("run/best_checkpoint-*"))


@pytest.mark.parametrize("summary", ["", "[]", '{"confirmation": {"verdict": "maybe"}}'])
def test_without_a_readable_summary_the_verdict_is_worked_out(copied, summary):
    run = copied("format_3")
    (run / "summary.json").write_text(summary)
    assert summarize(RunFolder.read(run)).confirmation.challenger == 1


@before_and_after
def test_a_search_that_had_ended_stays_ended_with_budget_left(copied, opened, tmp_path):
    run = copied("format_3_scored")
    facts = json.loads((run / "run.json").read_text())
    facts["spec"]["space"]["learning_rate"]["choices"].append(0.01)  # which today's planner would try
    (run / "run.json").write_text(json.dumps(facts))
    replace(tmp_path / "space.yaml", "0.02]", "0.02, 0.01]")
    status = Status.of(opened(run), is_live=False)
    assert (status.phase, status.seconds_left) == ("ended", None)


@before_and_after
def test_a_search_that_was_interrupted_stays_so(copied, opened):
    assert Status.of(opened(copied("format_2")), is_live=False).phase == "interrupted"


def test_a_search_that_was_extended_after_its_summary_has_not_ended(copied):
    run = copied("format_3")
    append(run, DRIVER_OF_2_0, {"event": "add", "params": {"level": 0.7}, "by": "me", "request": "1"})
    assert not RunFolder.read(run).record.finished_early


# The model, the code and the data


def test_the_hard_links_of_an_older_best_checkpoint_are_undone(copied, tmp_path):
    run = copied("format_2")
    (run / "best_checkpoint/epoch").unlink()
    os.link(next(run.glob("checkpoints/trial_0000-*/epoch")), run / "best_checkpoint/epoch")
    driver = Driver(run, tmp_path / "space.yaml")
    assert (run / "best_checkpoint/epoch").stat().st_nlink == 1
    assert not driver.retention.published.is_edited()


def test_the_digests_of_format_2_are_still_compared(copied, tmp_path):
    run = copied("format_2_scored")
    inputs = Inputs(load_space(tmp_path / "space.yaml"), run)
    assert inputs.changed_data(run) == []
    (tmp_path / "dev.tsv").write_text("ab\tb a\n")
    assert inputs.changed_data(run) == ["dev.tsv"]


def test_code_that_changed_since_format_2_is_named(copied, tmp_path):
    run = copied("format_2")
    (run / "inputs.json").write_text(json.dumps({"train.py": digest(tmp_path / "train.py")}))
    replace(tmp_path / "train.py", "range(", "range(0 + ")
    assert Inputs(load_space(tmp_path / "space.yaml"), run).changed_code(run) == ["train.py"]


def test_format_2s_digest_of_a_folder_ends_at_its_20_000th_file(tmp_path):
    for number in range(20_000):
        (tmp_path / f"{number:05}.wav").touch()
    before = digest(tmp_path)
    (tmp_path / "later.wav").touch()
    assert digest(tmp_path) == before
    (tmp_path / "00000.wav").write_text("other")
    assert digest(tmp_path) != before


@pytest.mark.parametrize(
    ("command", "given"),
    [(None, [None, "no"]), ("python train.py ${args}", [None, "no"]), ("python train.py ${config}", ["None", False])],
    ids=["a function", "a program that gets flags", "a program that reads the file"],
)
def test_a_search_of_1x_goes_on_with_the_values_that_its_config_file_gave_it(copied, tmp_path, command, given):
    run = copied("format_2")
    (tmp_path / "c.yaml").write_text("{learning_rate: 1e-3, level: 1, prefix: None, language: no}")
    replace(tmp_path / "space.yaml", "{learning_rate: 1e-3, level: 1}", "c.yaml")
    facts = json.loads((run / "run.json").read_text())
    facts["spec"]["config"] |= {"prefix": None, "language": "no"}
    if command:
        replace(tmp_path / "space.yaml", "train: train.py:train", f"command: {command}")
        facts["spec"] |= {"train": None, "command": command.split()}
    (run / "run.json").write_text(json.dumps(facts))
    for _ in range(2):
        config = take_up(run).spec.config
        assert [config["prefix"], config["language"]] == given


# Built-in tasks of 1.x


@pytest.fixture
def by_wer(copied, tmp_path):
    """A built-in task's search of 1.1.0 whose scores the loop guard would change."""
    run = copied("format_2_scored")
    replace(run / "run.json", '"metric": "perplexity"', '"metric": "wer"')
    replace(tmp_path / "space.yaml", "metric: perplexity", "metric: wer")
    return run


@pytest.mark.parametrize("accepts_changes", [False, True])
def test_a_task_that_would_train_otherwise_is_refused_and_left_as_it_is(by_wer, accepts_changes):
    before = contents_of(by_wer)
    with pytest.raises(InputError, match=f"search.warm_start: {by_wer}"):
        take_up(by_wer, accepts_changes=accepts_changes)
    assert contents_of(by_wer) == before


def test_it_is_refused_also_after_2_0_has_gone_on_with_it(by_wer):
    replace(by_wer / "run.json", '"format": 2', '"format": 3')
    append(by_wer, DRIVER_OF_2_0)
    with pytest.raises(InputError, match="stop_loops"):
        take_up(by_wer)


def test_a_new_search_learns_from_the_refused_one(by_wer, tmp_path):
    space = load_space(tmp_path / "space.yaml", {"search.warm_start": str(by_wer)})
    assert len(counted_trials(earlier_searches(space))) == 5


def test_the_user_may_vouch_for_data_that_is_only_in_doubt(copied, tmp_path):
    run = copied("format_2_scored")
    (tmp_path / "dev.tsv").write_text('"a"\ta\n')
    with pytest.raises(InputError, match=r"data\.dev may be read otherwise"):
        take_up(run)
    take_up(run, accepts_changes=True)
    assert len(take_up(run).record.trials) == 5  # and need not do so again


def refusal(folder, task, file="pairs.tsv", text="a\tb\n", side_metrics=(), **keys):
    """Return why a run of 1.x with this data and these settings may not go on, or None."""
    (folder / file).write_text(text)
    config = {"task": task, "metric": "perplexity", "data": {"train": file, "dev": file}} | keys
    try:
        refuse_to_mix(folder, [config], side_metrics, folder, accepts_changes=False, advice="")
    except InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"task": "asr"}, "timestamps"),
        ({"task": "seq2seq", "metric": "bleu"}, "stop_loops"),
        ({"task": "seq2seq", "side_metrics": ["wer"]}, "stop_loops"),
        ({"task": "seq2seq", "file": "pairs.csv"}, "data.train"),
        ({"task": "seq2seq", "text": "target_text\tsource_text\n"}, "data.train"),
        ({"task": "seq2seq", "text": "en\tde\n", "source_language": "de"}, "data.train"),
        ({"task": "lm", "file": "chats.jsonl"}, "data.train"),
        ({"task": "lm", "file": "text.txt", "model": "gpt2", "precision": "auto"}, "precision"),
    ],
)
def test_what_has_changed_since_1x_is_named(tmp_path, keys, words):
    assert words in refusal(tmp_path, **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"task": "seq2seq"},
        {"task": "seq2seq", "file": "pairs.jsonl"},
        {"task": "seq2seq", "metric": "bleu", "stop_loops": False},
        {"task": "lm", "file": "text.txt", "model": "gpt2"},
        {"task": "lm", "file": "text.txt", "precision": "auto"},
    ],
)
def test_a_task_that_trains_as_it_did_goes_on(tmp_path, keys):
    assert refusal(tmp_path, **keys) is None
