import json
import math
import re

import pytest

from tests.helpers.folders import begin
from tests.helpers.logs import logged, space_from, write_state
from tests.helpers.searches import feed, shared
from tests.helpers.training import schedule
from tuner.outcome.summary import summarize
from tuner.space.load import load_space
from tuner.trainers.inspect.infer import infer


def inspected(cli, path, *flags):
    code, out, _ = cli("inspect", path, "--json", *flags)
    assert code == 0
    return json.loads(out)


@pytest.fixture
def made(tmp_path):
    """A log with the same story as the real one."""
    wers = [82, 74, 61, 52, 47, 46.2366, 49, 49, 49, 48, 63, 64, 63, 50, 48, 48, 49, 48, 48, 49]
    rates = schedule(300, learning_rate=1e-5, warmup_steps=50)
    rows = [
        {"step": s, "learning_rate": rates.rate(s - 1), "grad_norm": 310 - s - 9.5, "loss": 1}
        for s in range(10, 301, 10)
    ]
    rows += [
        {"step": 15 * e, "epoch": e, "eval_wer": wer, "eval_loss": 1.2 + abs(e - 5) / 50}
        for e, wer in enumerate(wers, 1)
    ]
    state = {"max_steps": 300, "log_history": sorted(rows, key=lambda row: row["step"])}
    (path := tmp_path / "log/checkpoint-300/trainer_state.json").parent.mkdir(parents=True)
    path.write_text(json.dumps(state, indent=2))
    return path


@pytest.mark.parametrize("source", ["made", "real"])
def test_the_story_of_an_overfitting_run(cli, made, source):
    path = made.parent.parent if source == "made" else shared("runs/whisper_tiny_overfit.json")
    found = inspected(cli, path)
    assert found["best"] == {"metric": "wer", "value": pytest.approx(46.2366, abs=1e-4), "epoch": 6, "step": 90}
    assert list(found["schedule"].values())[:4] == ["linear", 1e-5, 50, 300]
    out = cli("inspect", path)[1]
    for words in ("46.24", "70% of the 300 steps", "Patience 3 would have stopped at epoch 9", "rises from epoch 5"):
        assert words in out
    assert "spikes at epochs 11, 12, 13. The loss does not" in out
    assert "29 of 30" in out


def test_a_space_around_a_run_has_it_as_its_baseline(cli, made, tmp_path):
    inspected(cli, made, "--space", "around.yaml")
    spec = load_space(tmp_path / "around.yaml").spec
    assert spec.baseline == {"learning_rate": 1e-5, "warmup_steps": 50, "max_grad_norm": 1.0}
    assert spec.metric == "eval_wer"
    assert spec.max_epochs == 20
    assert spec.patience == 3
    assert "FILL IN" in (tmp_path / "around.yaml").read_text()
    assert cli("inspect", made, "--space", "around.yaml")[0] == 2


@pytest.mark.parametrize(
    ("name", "best", "inferred"),
    [
        ("loss_only_translation_te.json", ("loss", 935), ["linear", 2e-5, 0, 935]),
        ("multi_eval_sets.json", ("g0_loss", 401), ["constant", 1e-5, None, 12030]),
        ("validations_v1_pcm_en.txt", ("bleu", 10000), ["constant", 3e-4, None, None]),
        ("wer_cer_pct.json", ("wer", 2000), ["linear", 4e-5, 0, 35050]),
        ("wer_frac_saciar.json", ("wer", 400), ["unknown", None, None, 400]),
        ("wer_pct_whisper_tiny_no.json", ("wer", 98000), ["constant", 3e-6, 1000, 100000]),
    ],
)
def test_real_logs(cli, tmp_path, name, best, inferred):
    found = inspected(cli, shared(f"runs/{name}"), "--space", "s.yaml")
    assert (found["best"]["metric"], found["best"]["step"]) == best
    assert list(found["schedule"].values())[:4] == inferred
    (tmp_path / "config.yaml").write_text("training: {learning_rate: 1}")
    assert load_space(tmp_path / "s.yaml").spec.baseline


@pytest.mark.parametrize("name", ["constant", "linear", "cosine", "inverse_sqrt"])
@pytest.mark.parametrize(("decay", "lag"), [(0, 0), (0.1, 1), (0, 3)])
def test_a_schedule_is_recovered_from_its_rates(name, decay, lag):
    rates = schedule(1000, schedule=name, learning_rate=3.21e-4, warmup_steps=137, lr_decay=decay)
    found = infer({step: rates.rate(step - lag) for step in range(25, 1001, 25)}, 1000)
    assert found.name == name
    assert found.learning_rate == 3.21e-4
    assert found.warmup_steps == 137


@pytest.mark.parametrize("ratio", [0.05, 0.2, 0.333, 0.75])
@pytest.mark.parametrize(("every", "lag"), [(25, 0), (25, 1), (10, 3), (1, 3)])
@pytest.mark.parametrize("keys", [{"lr_decay": 0}, {"lr_decay": 0.1}, {"lr_decay": 0.5, "start_lr": 1.605e-4}], ids=str)
def test_wsd_is_recovered_from_its_rates(ratio, every, lag, keys):
    found = infer(logged(every, lag, decay_ratio=ratio, **keys), 1000)
    assert found.name == "wsd"
    assert found.learning_rate == 3.21e-4
    assert found.warmup_steps == 137
    assert found.decay_ratio == ratio
    assert found.lr_decay == keys["lr_decay"]


@pytest.mark.parametrize(
    ("every", "lag", "warmup", "seen"), [(1, 1, 0, 0), (50, 0, 30, None), (50, 3, 30, None), (50, 1, 70, 70)]
)
def test_a_wsd_warmup_is_given_if_the_log_shows_it(every, lag, warmup, seen):
    found = infer(logged(every, lag, total=935, warmup_steps=warmup), 935)
    assert found.name == "wsd"
    assert found.warmup_steps == seen
    assert found.decay_ratio == 0.2
    assert found.lr_decay == 0


def test_other_logs_with_a_flat_top_are_not_wsd():
    for name in ("linear", "cosine", "constant"):
        rounded = {step: float(f"{rate:.3g}") for step, rate in logged(1, schedule=name).items()}
        assert infer(rounded, 1000).name == name
    assert infer(logged(40, lag=0, schedule="linear", warmup_steps=500), 1000).name == "linear"  # two equal at the top
    for rates in ([8, 8, 8, 4, 4, 2, 2], [8, 8, 8, 8, 8, 4, 2], [8, 8, 8, 8, 8, 7.2, 6.48], [8, 8, 8, 8, 8, 4, 4]):
        assert infer(dict(zip(range(100, 701, 100), rates, strict=True)), 700).name == "plateau"
    cosine_tail = {step: 1 + math.cos(math.pi * max(0, step - 800) / 200) for step in range(10, 1001, 10)}
    assert infer(cosine_tail, 1000).name == "unknown"


def test_what_the_rates_do_not_settle_is_unknown():
    assert infer({step: 2 + math.sin(step / 30) for step in range(10, 400, 10)}, 400).name == "unknown"
    unseen = infer({step: 3.217e-4 * (1000 - step) / 963 for step in range(100, 1000, 100)}, 1000)
    assert unseen.name == "linear"
    assert unseen.learning_rate is None
    assert unseen.warmup_steps is None
    assert infer(dict(enumerate([8, 8, 8, 4, 4, 2, 2])), None).name == "plateau"


def test_nan_a_resume_and_a_log_without_evaluations(cli, tmp_path):
    rows = [{"step": step, "eval_wer": wer} for step, wer in [(1, 9), (2, 1), (3, 2), (2, 5), (3, math.nan)]]
    (tmp_path / "a.json").write_text(json.dumps({"log_history": rows}))
    found = inspected(cli, "a.json")
    assert found["best"]["value"] == 5
    assert found["was_resumed"]
    assert found["first_not_finite"] == 3
    (tmp_path / "a.json").write_text(json.dumps({"log_history": [{"step": 1, "loss": 2}]}))
    assert inspected(cli, "a.json")["best"] is None
    assert "unknown, as the log has no evaluation" in cli("inspect", "a.json")[1]


def test_one_of_several_eval_sets_can_be_chosen(cli, tmp_path):
    rows = [{"step": step, f"eval_{name}.wer": step * sign} for step in (1, 2) for name, sign in [("a", 1), ("b", -1)]]
    (tmp_path / "a.json").write_text(json.dumps({"log_history": rows}))
    assert [inspected(cli, "a.json", *flags)["best"]["step"] for flags in ([], ["--metric", "b.wer"])] == [1, 2]


def test_a_damaged_file_is_named_for_what_it_is(cli, made):
    cases = {made.read_text()[:900]: "truncated", "version https://git-lfs.github.com/spec/v1\n": "Git LFS pointer"}
    for content, words in (cases | {"": "is empty", "{}": "no log_history", "Steps: 1\tLoss: 2": "truncated"}).items():
        made.write_text(content)
        code, _, error = cli("inspect", made)
        assert code == 2
        assert words in error


@pytest.mark.parametrize(("peak", "is_round"), [(5e-5, True), (3.217e-4, False)])
def test_a_baseline_agrees_with_a_log_that_does_not_show_its_warmup(cli, tmp_path, peak, is_round):
    rows = [{"step": step, "learning_rate": peak * (1 - step / 2300)} for step in range(500, 2001, 500)]
    write_state(tmp_path, rows, max_steps=2300)
    baseline = space_from(cli, tmp_path)[0].baseline
    assert baseline["learning_rate"] == pytest.approx(peak, rel=0 if is_round else 1e-3)
    assert baseline["warmup_steps"] == 0
    assert re.search("learning_rate: .*FILL IN", (tmp_path / "s.yaml").read_text())


@pytest.mark.parametrize("name", ["linear", "cosine", "constant"])
def test_updates_that_fp16_skipped_do_not_move_the_peak_or_the_warmup(name):
    rates = schedule(2000, schedule=name, learning_rate=2e-5, warmup_steps=200)
    found = infer({step: rates.rate(step - 2 - (step > 50) - (step > 900)) for step in range(50, 2001, 50)}, 2000)
    assert found.name == name
    assert found.learning_rate == 2e-5
    assert found.warmup_steps == 200


@pytest.mark.parametrize("digits", [".4f", ".5f", ".1g", ".2g", ".3g"])
@pytest.mark.parametrize("name", ["linear", "cosine", "inverse_sqrt"])
def test_a_schedule_is_recovered_from_rounded_rates(name, digits):
    rates = schedule(5000, schedule=name, learning_rate=5e-4, warmup_steps=500)
    found = infer({step: float(format(rates.rate(step - 1), digits)) for step in range(25, 5001, 25)}, 5000)
    assert found.name == name
    assert found.learning_rate == 5e-4
    assert found.warmup_steps == 500


def test_a_wobble_near_zero_is_no_spike(cli, tmp_path):
    write_state(tmp_path, [{"step": n, "eval_bleu": bleu} for n, bleu in enumerate([0.1, 0.3, 0.2, 2, 12, 6, 18], 1)])
    assert [spike["step"] for spike in inspected(cli, "a.json")["spikes"]] == [6]


@pytest.mark.parametrize("kept", [55, 33])
def test_a_trainer_that_kept_its_worst_checkpoint_is_named(cli, tmp_path, kept):
    write_state(tmp_path, [{"step": n, "eval_wer": wer} for n, wer in enumerate([55, 41, 33], 1)], best_metric=kept)
    assert ("worst WER (55, step 1)" in cli("inspect", "a.json")[1]) == (kept == 55)


def test_a_space_around_an_unfinished_log_has_the_whole_length(cli, tmp_path):
    write_state(tmp_path, [{"step": step, "eval_wer": 99 - step} for step in range(0, 61, 20)], max_steps=3000)
    spec, out = space_from(cli, tmp_path)
    assert spec.max_epochs == 150
    assert spec.config["eval_steps"] == 20
    assert "ends at step 60 of 3,000" in out


@pytest.mark.parametrize(("wers", "parts"), [([40, 35, 42, 70, 130], True), ([40, 35, 36, 70, 35], False)])
def test_inspect_and_the_search_both_say_when_wer_rises_while_the_loss_falls(cli, tmp_path, wers, parts):
    losses = [0.9, 0.7, 0.6, 0.5, 0.4]
    write_state(tmp_path, [{"step": n + 1, "eval_wer": wers[n], "eval_loss": losses[n]} for n in range(5)])
    run, _, search = begin(tmp_path / "run", max_epochs=5)
    feed(search, wers, eval_loss=losses)
    for text in (cli("inspect", "a.json")[1], summarize(run).conclusion):
        assert bool(re.search("WER rose from 35 to 130 while the loss fell.*repetition_loops", text)) == parts


def test_of_several_sets_a_dev_set_is_judged_with_its_own_loss(cli, tmp_path):
    scores = {
        "eval_test_wer": [1] * 4,
        "eval_test_loss": [4, 3, 2, 1],
        "dev_other_wer": [9, 8, 8.5, 8.6],
        "dev_other_loss": [2, 1, 2, 3],
    }
    write_state(tmp_path, [{"step": n + 1, name: values[n]} for n in range(4) for name, values in scores.items()])
    spec, out = space_from(cli, tmp_path)
    assert spec.metric == "dev_other_wer"
    assert spec.max_epochs == 4
    assert "loss rises from step 2" in out
    assert "have: test_wer 1" in out


@pytest.mark.parametrize(
    ("losses", "share", "words"),
    [
        ([3, 2], 0, "That is the last evaluation, and the run went on to step 1,000: it may still have been"),
        ([2, 3], 0.4, "40% of the 1,000 steps came after it, not counting the last 200, which no evaluation followed."),
    ],
)
def test_steps_after_the_last_evaluation_are_not_called_wasted(tmp_path, cli, losses, share, words):
    rows = [{"step": step, "eval_loss": loss} for step, loss in zip((400, 800), losses, strict=True)]
    write_state(tmp_path, [*rows, {"step": 1000, "loss": 1}])
    found = inspected(cli, "a.json")
    assert (found["share_after_best"], found["steps_not_evaluated"]) == (share, 200)
    assert words in cli("inspect", "a.json")[1]
