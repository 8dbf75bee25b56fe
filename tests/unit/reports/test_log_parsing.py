"""Which printed lines are epochs. The trainers' lines follow the format strings in their source."""

import json
import math
import re

import pytest

from tests.helpers.logs import Parsed
from tests.helpers.searches import write_project
from tuner.reports.logs.epochs import KnownFormat
from tuner.reports.logs.logged import Entry


def heard(text, *arguments, **keys):
    return Parsed(*arguments, **keys).feed(text).end()


@pytest.mark.parametrize(
    ("line", "figures"),
    [
        ('{"eval": {"wer": 12.5}, "note": "wer: 3"}', {"eval/wer": 12.5}),
        ('12:30 INFO {"eval": {"wer": 12.5}}', {"eval/wer": 12.5}),
        ("{'eval_loss': '0.5', 'eval_wer': '12.5', 'epoch': '1'}", {"eval_loss": 0.5, "eval_wer": 12.5, "epoch": 1}),
        ("12:30:01 epoch=2 wer=12.5% lr=1e-05", {"epoch": 2, "wer": 12.5, "lr": 1e-5}),
        ("Steps: 100\tWER: 12.5\tLR: 0.00030000\t*", {"Steps": 100, "WER": 12.5, "LR": 3e-4}),
        ("train wer: 1, dev wer: 12.5, best wer: 2", {"train_wer": 1, "dev_wer": 12.5, "best_wer": 2}),
        ("train wer 1.0, val wer 12.5", {"train_wer": 1, "val_wer": 12.5}),
        ("\x1b[32mwer\x1b[0m: \x1b[1mtensor(12.5)\x1b[0m", {"wer": 12.5}),
        (" 50%|██  | 1/2 [00:01<00:01, 1.0it/s, wer=99]\r100%|████| 2/2 [00:02<00:00, 1.0it/s]wer=12.5", {"wer": 12.5}),
        ("wer=inf", {"wer": math.inf}),
        ("step=1,200 wer: 12.5, ppl: 1,234.5,lr=0.1", {"step": 1200, "wer": 12.5, "ppl": 1234.5, "lr": 0.1}),
        ("val wer: 12.5, best val wer: 2", {"val_wer": 12.5, "best_val_wer": 2}),
        ("wer: 12.5 (best so far wer: 2)", {"wer": 12.5, "best_wer": 2}),
        ("dev loss: 1 wer: 12.5 test loss: 3 wer: 4", {"dev_loss": 1, "dev_wer": 12.5, "test_loss": 3, "test_wer": 4}),
        ("WER (train): 1, WER (dev): 12.5", {"train_WER": 1, "dev_WER": 12.5}),
        ("Val. WER(%): 12.5", {"val_WER": 12.5}),
    ],
)
@pytest.mark.parametrize("size", [7, 1000])
def test_a_line_with_the_metric_is_a_report(line, figures, size):
    assert Parsed().feed(f"loading...\npower: 3 test_wer=1\n{line}", size).end().reports == [figures]


def test_names_do_not_mix_and_a_pattern_replaces_the_formats():
    assert heard("eval_loss=1\nloss=2\neval_loss=3", "loss").curve == [1, 3]
    assert heard("loss=2\nval_loss=3", "eval_loss").reports == [{"val_loss": 3}]
    assert heard("eval_wer=1 val_wer=2").curve == []
    assert heard("wer=12,5").curve == []
    assert heard("wer=1\n%WER 12.5 [ 25 / 200 ]", pattern=r"^%WER (\S+)").reports == [{"wer": 12.5}]


def espnet(epoch, loss, wer, rate):
    head = "[host] 2026-01-01 10:00:00,123 (trainer:779) INFO:"
    batches = [
        f"{head} {epoch}epoch:train:{n + 1}-{n + 50}batch: iter_time=0.001, loss_ctc=9.000, loss=0.{n + 1}, optim0_lr0=1.0"
        for n in range(0, 300, 50)
    ]
    results = f"[train] loss=0.500, wer=0.100, optim0_lr0={rate:.3e}, time=1 minute and 2 seconds, total_count=300"
    results += (
        f", [valid] loss_ctc=9.000, cer=0.300, wer={wer:.3f}, loss={loss:.3f}, time=2 seconds, [att_plot] time=1 second"
    )
    return [f"{head} {epoch}/3epoch started", *batches, f"{head} {epoch}epoch results: {results}"]


def fairseq(epoch, loss, wer, rate, subset="valid"):
    head = "2026-01-01 10:00:00 | INFO |"
    return [
        f"{head} train_inner | epoch 00{epoch}:    100 / 300 loss=0.5, nll_loss=0.4, ppl=1.4, num_updates={epoch}00, lr={rate:g}, gnorm=1",
        f'{head} fairseq_cli.train | begin validation on "{subset}" subset',
        f"{head} {subset} | epoch 00{epoch} | valid on '{subset}' subset | loss {loss} | nll_loss 0.3 | wer {wer} | raw_wer 99 | num_updates {epoch}50 | best_wer 1",
        f"{head} fairseq.checkpoint_utils | Saved checkpoint c/checkpoint{epoch}.pt (epoch {epoch} @ 150 updates, score {wer})",
        f"{head} train | epoch 00{epoch} | loss 0.5 | nll_loss 0.4 | num_updates {epoch}50 | lr {rate:g} | gnorm 1.2",
    ]


def fairseq_json(epoch, loss, wer, rate):
    rows = {
        "train_inner": {"epoch": epoch, "update": epoch - 0.5, "loss": "0.5", "lr": str(rate)},
        "dev_other": {
            "epoch": epoch,
            "dev_other_loss": str(loss),
            "dev_other_wer": str(wer),
            "dev_other_raw_wer": "99",
            "dev_other_best_wer": "1",
        },
        "train": {"epoch": epoch, "train_loss": "0.5", "train_lr": str(rate)},
    }
    return [f"[2026-01-01 10:00:00,123][{tag}][INFO] - {json.dumps(row)}" for tag, row in rows.items()]


def speechbrain(epoch, loss, wer, rate):
    head = "speechbrain.utils.train_logger - "
    last = [f"{head}Epoch loaded: 3 - test loss: 1.11, test CER: 1.00, test WER: 2.22"] * (epoch == 3)
    return [
        "100%|██████████| 30/30 [00:10<00:00,  2.90it/s, train_loss=0.5]",
        f"{head}epoch: {epoch}, lr_model: {rate:.2e} - train loss: 5.00e-01 - valid loss: {loss:.2f}, valid CER: 3.00, valid WER: {wer:.2f}",
        *last,
    ]


def hugging_face(epoch, loss, wer, rate):
    def scores(at, loss, wer):
        return str({"eval_loss": f"{loss}", "eval_wer": f"{wer}", "eval_runtime": "1.2"} | at)

    first = [scores({}, 99, 99), scores({"epoch": 0}, 98, 98)] * (epoch == 1)
    steps = [
        str({"loss": "0.5", "grad_norm": "1", "learning_rate": f"{rate}", "epoch": f"{epoch - n / 10:.4g}"})
        for n in range(9, -1, -1)
    ]
    last = [
        str({"train_runtime": "9", "train_loss": "0.5", "epoch": "3"}),
        scores({"epoch": "3"}, 0.1, 0.1),
        "  eval_wer  =  0.1",
    ]
    return [*first, *steps, scores({"epoch": f"{epoch}"}, loss, wer), *last * (epoch == 3)]


def lightning(epoch, loss, wer, rate):
    def bar(share, figures):
        return f"\rEpoch {epoch - 1}: {share:3d}%|█████| 8/8 [00:01<00:00, 9.1it/s, v_num=0, train_loss=0.5{figures}]"

    stale = f", val_loss={loss + 1}, val_wer={wer + 10}" if epoch > 1 else ""
    fresh = f", val_loss={loss}, val_wer={wer}"
    return [
        bar(0, stale)
        + bar(100, stale)
        + "\nValidation DataLoader 0: 100%|██| 2/2 [00:00<00:00, 9it/s]\x1b[A"
        + bar(100, fresh) * 2
    ]


def nemo(epoch, loss, wer, rate):
    path = f"/exp/checkpoints/Conformer--val_wer={wer:.4f}-epoch={epoch - 1}.ckpt"
    return [
        "[NeMo I 2026-01-01 10:00:00 wer:319] WER reference:it is 5",
        f"Epoch {epoch - 1}, global step {epoch}00: 'val_wer' reached {wer:.5f} (best 1.00000), saving model to '{path}' as top 3",
        "[NeMo I 2026-01-01 10:00:00 nemo_model_checkpoint:97] Removing /exp/Conformer--val_wer=77.0000-epoch=0-last.ckpt",
    ]


def log_of(trainer):
    rows = zip((1, 2, 3), (4.5, 3.5, 2.5), (40.0, 30.0, 20.0), (1e-3, 2e-3, 3e-3), strict=True)
    return "".join(f"{line}\n" for row in rows for line in trainer(*row))


TRAINERS = [espnet, fairseq, fairseq_json, speechbrain, hugging_face, lightning, nemo]


@pytest.mark.parametrize("size", [31, 10**6])
@pytest.mark.parametrize("metric", ["wer", "val_wer", "loss", "valid/loss"])
@pytest.mark.parametrize("trainer", TRAINERS)
def test_each_trainers_held_out_scores_are_its_epochs(trainer, metric, size):
    got = Parsed(metric).feed(log_of(trainer), size).end()
    if trainer is nemo and "loss" in metric:
        assert got.curve == []
        return
    assert got.curve == ([40, 30, 20] if "wer" in metric else [4.5, 3.5, 2.5])
    if trainer not in (lightning, nemo):
        assert got.rates == [1e-3, 2e-3, 3e-3]
    if trainer is not fairseq_json and (trainer, metric) != (hugging_face, "loss"):
        assert got.notes == ""


@pytest.mark.parametrize("trainer", TRAINERS)
def test_epochs_are_reported_as_they_come(trainer):
    assert Parsed().feed(log_of(trainer)).curve[:2] == [40, 30]


@pytest.mark.parametrize("prefix", ["0: ", "[default0]:", "2026-01-01T10:00:00Z ", "(RayTrainWorker pid=12) "])
def test_the_hugging_face_trainer_is_known_behind_a_prefix(prefix):
    log = "".join(prefix + line for line in log_of(hugging_face).splitlines(keepends=True))
    assert heard(log, "loss").curve == [4.5, 3.5, 2.5]


@pytest.mark.parametrize(
    "template",
    [
        "phase={side} epoch={epoch} loss={loss}",
        '{{"split": "{side}", "epoch": {epoch}, "loss": {loss}}}',
        "{side} Results - Epoch: {epoch}  Avg loss: {loss}",
    ],
)
def test_a_field_or_a_heading_gives_the_whole_line_its_side(template):
    lines = []
    for epoch, loss in enumerate([6, 5, 4], 1):
        lines.append(template.format(side="training", epoch=epoch, loss=9))
        lines.append(template.format(side="validation", epoch=epoch, loss=loss))
    got = heard("\n".join(lines), "loss")
    assert got.curve == [6, 5, 4]
    assert got.notes == ""


@pytest.mark.parametrize("evaluation", ["epoch {} valid_loss={}", "valid_loss={1}"])
@pytest.mark.parametrize("stride", [1, 10])
def test_the_losses_of_updates_wait_for_a_held_out_one(stride, evaluation):
    known_format = KnownFormat()
    for _trial in range(2):
        got = Parsed("loss", known_format=known_format)
        curve = []
        for epoch, loss in enumerate([6, 5, 4]):
            for update in range(50 * epoch + 1, 50 * epoch + 51):
                got.feed(f"step {update * stride} | loss=9.{update} lr=0.1\n")
            got.feed(evaluation.format(epoch + 1, loss) + "\n")
            curve.append(loss)
            assert got.curve == curve
        assert got.end().curve == [6, 5, 4]
        assert got.rewinds == 0
        assert "write `metric: loss`" not in got.notes


def test_the_first_batch_of_each_epoch_gives_way_to_a_held_out_loss():
    log = ""
    for epoch, loss in enumerate([6, 5, 4], 1):
        log += "".join(f"Epoch {epoch}, batch {batch}, loss=9.{batch}\n" for batch in range(9))
        log += f"Epoch {epoch}, validation: loss={loss}\n"
    assert heard(log, "loss").curve == [6, 5, 4]


def test_one_last_held_out_loss_does_not_outweigh_the_curve_of_several_ranks():
    log = "".join(f"epoch {epoch} loss={loss}\n" * 2 for epoch, loss in enumerate([6, 5, 4], 1))
    assert heard(f"{log}val_loss=9", "loss").curve == [6, 5, 4]


@pytest.mark.parametrize(("position", "waits"), [("epoch {}", False), ("step {}00", False), ("step {}", True)])
def test_a_bare_loss_counts_if_it_is_all_that_there_is(position, waits):
    log = "".join(f"{position.format(n)} loss={loss}\n" for n, loss in enumerate([6, 5, 4], 1))
    known_format = KnownFormat()
    first = Parsed("loss", known_format=known_format).feed(log)
    assert first.curve == ([] if waits else [6, 5, 4])
    assert first.end().curve == [6, 5, 4]
    assert first.notes == ""
    assert Parsed("loss", known_format=known_format).feed(log).curve == [6, 5, 4]


def test_the_training_loss_counts_only_if_it_is_asked_for_or_is_all_that_there_is():
    log = log_of(hugging_face)
    assert "`metric: train/loss`" in heard(log, "loss").notes
    assert heard(log, "train/loss", 30).curve == [0.5] * 30
    alone = heard("\n".join(line for line in log.splitlines() if "eval" not in line), "loss", 30)
    assert alone.curve == [0.5] * 30
    assert "no such figure of a dev set" in alone.notes
    assert heard(log_of(espnet), "train_loss").curve == [0.5] * 3
    assert heard("".join(f"Train: loss=9\nTest: loss={n}\n" for n in (3, 2, 1)), "loss").curve == [3, 2, 1]


@pytest.mark.parametrize(
    ("lines", "curve"),
    [
        (["epoch=0 wer=6", "epoch=1 wer=5", "epoch=2 wer=4"], [6, 5, 4]),
        (["epoch=0 wer=9", "epoch=1 wer=6", "epoch=2 wer=5", "epoch=3 wer=4"], [6, 5, 4]),
        (["step 0: wer=9", "step 50: wer=6", "step 100: wer=5", "step 150: wer=4"], [6, 5, 4]),
        (["wer=9", "Epoch [1/3] wer=6", "Epoch [2/3] wer=5", "Epoch [3/3] wer=4", "best: wer=4"], [6, 5, 4]),
        ([f"epoch={n} wer={wer}" for n, wer in enumerate([6, 6, 4]) for _ in range(8)], [6, 6, 4]),
        ([f"epoch={n} wer={wer}" for _ in range(2) for n, wer in enumerate([6, 5, 4])], [6, 5, 4]),
        (["epoch=0 wer=6epoch=0 wer=6", "", "epoch=1 wer=5", "epoch=1 wer=5", "epoch=2 wer=4"], [6, 5, 4]),
        ([f"[rank{rank}]: wer={wer + rank}" for wer in (6, 5, 4) for rank in (0, 1)], [6, 5, 4]),
        ([f"epoch={n} wer={wer + rank / 10}" for n, wer in enumerate([6, 5, 4]) for rank in range(4)], [6, 5, 4]),
        ([f"wer={wer}" for wer in (6, 5, 4) for _ in range(2)], [6, 5, 4]),
        ([f"step 1,{n}00 wer=100" for n in range(3)], [100, 100, 100]),
        (["wer=100", "wer=100", "wer=100"], [100, 100, 100]),
        (["epoch=1 wer=6", "epoch=1 wer=5", "epoch=2 wer=4"], [6, 5, 4]),
    ],
)
def test_the_position_of_a_line_settles_what_counts_and_the_next_trial_knows_it(lines, curve):
    known_format = KnownFormat()
    assert heard("\n".join(lines), known_format=known_format).curve == curve
    again = Parsed(known_format=known_format).feed("\n".join([*lines, ""]))
    assert again.curve == curve
    assert again.rewinds == (lines[0] == "wer=9")


def test_under_a_launcher_the_same_line_at_the_same_moment_counts_once():
    assert Parsed(command="torchrun x").feed("wer=6\nwer=6\nwer=5\nwer=5\n").curve == [6, 5]


@pytest.mark.parametrize(
    ("template", "metric", "words", "curve"),
    [
        ("epoch {0} clean wer={1}\nepoch {0} other wer=9{1}", "wer", "several values", [6, 5, 4]),
        ("epoch {0} wer={1}\nepoch {0} noisy wer=9{1}", "wer", "several values", [6, 5, 4]),
        ("loss=9{1} val_loss={1}", "loss", "val_loss is reported too", [6, 5, 4]),
        ("eval_a_wer=9{1}\neval_b_wer={1}", "wer", "eval_b_wer is reported too", [6, 5, 4]),
        ("batch wer=9{0}\nbatch wer=8{0}\nwhole wer={1}", "wer", "more than the 3 times", [6, 5, 4]),
        ("epoch {0} wer=9{1}\non all: wer={1}", "wer", "names no epoch", [6, 5, 4]),
    ],
)
def test_two_readings_are_told_with_a_pattern_that_settles_it(template, metric, words, curve):
    log = "".join(template.format(epoch, wer) + "\n" for epoch, wer in enumerate([6, 5, 4], 1))
    first = heard(log, metric)
    assert words in first.notes
    settled = heard(log, metric, pattern=first.pattern)
    assert settled.curve == curve
    assert settled.notes == ""


def test_too_few_epochs_are_told():
    assert "only 1 of the 3 times" in heard("wer=1").notes
    log = "\n".join([*nemo(1, 0, 40, 0), "Epoch 1, global step 200: 'val_wer' was not in top 1", *nemo(3, 0, 20, 0)])
    assert "save_top_k" in heard(log).notes


def test_a_long_line_is_read_whole_and_one_that_cannot_be_is_told():
    def line(size):
        return json.dumps({"wer": 5, "hypotheses": "a b " * size, "lr": 0.5}) + "\n"

    got = Parsed(max_epochs=1).feed(line(50_000), 4096).end()
    assert got.reports == [{"wer": 5, "lr": 0.5}]
    assert got.notes == ""
    got = Parsed(max_epochs=1).feed(line(900_000), 65536).end()
    assert got.curve == [5]
    assert "Only its two ends" in got.notes


def test_a_program_that_both_prints_and_logs_counts_once():
    got = Parsed("loss")
    for epoch, loss in enumerate([6, 5, 4]):
        got.parser.feed_entries(Entry("TensorBoard", {"loss": 9.0}, 100 * epoch + step) for step in range(100))
        got.feed(f"loss={loss}\n")
    assert got.end().curve == [6, 5, 4]
    assert got.rewinds == 0
    assert got.notes == ""

    got = Parsed()
    got.parser.feed_entries(Entry("W&B", {"wer": wer}, None) for wer in (6, 5, 4))
    assert got.feed("final wer=4\n").end().curve == [6, 5, 4]


@pytest.mark.parametrize("entry", [({"Loss/val": 1}, 0), ({"loss": 1}, 0, "valid")], ids=str)
def test_a_logged_side_may_be_last_in_the_tag_or_in_the_folders_name(entry):
    got = Parsed("val_loss", 1)
    got.parser.feed_entries([Entry("TensorBoard", {"loss": 9}, 0, "train"), Entry("TensorBoard", *entry)])
    assert got.end().curve == [1]


def test_the_dry_run_shows_how_a_log_would_be_read(cli, tmp_path):
    space = write_project(tmp_path, train=None, command="python f.py", metric="loss", max_epochs=3)
    (tmp_path / "train.log").write_bytes(log_of(espnet).encode() + b"stray \xff\n")
    code, out, _ = cli("run", space, "--dry-run", "--log", "train.log")
    assert code == 0
    assert re.findall(r"line (\d+), epoch \d: loss=(\S+) learning_rate=(\S+)", out) == [
        ("8", "4.5", "0.001"),
        ("16", "3.5", "0.002"),
        ("24", "2.5", "0.003"),
    ]
    code, _, error = cli("run", space, "--dry-run", "--log", "train.log", "--set", "metric=bleu")
    assert code == 2
    assert "valid_wer" in error
    assert "goes with --dry-run" in cli("run", space, "--log", "train.log")[2]


def test_every_figure_on_the_trainers_training_line_is_of_training():
    lines = [
        f"{{'loss': '0.6', 'learning_rate': '5e-07', 'rewards/accuracies': '0.9', 'epoch': '{epoch}'}}\n"
        f"{{'eval_loss': '0.7', 'eval_runtime': '1', 'eval_rewards/accuracies': '{value}', 'epoch': '{epoch}'}}\n"
        for epoch, value in [(0.5, 0.625), (1, 0.75)]
    ]
    assert Parsed("rewards/accuracies", 2).feed("".join(lines)).end().curve == [0.625, 0.75]


@pytest.mark.parametrize("valid", ["valid_loss 6.0 | valid_ppl", "loss 6.0 | ppl"])
def test_fairseq_before_it_named_its_loggers(valid):
    lines = [
        f"| epoch 00{epoch}:    100 / 250 loss=5.0, ppl=3.00, wps=900, num_updates={epoch}00, lr=0.0005\n"
        f"| epoch 00{epoch} | loss 5.0 | ppl 4.00 | num_updates {epoch}50 | lr 0.0005\n"
        f"| epoch 00{epoch} | valid on 'valid' subset | {valid} {70 - epoch}.00 | num_updates {epoch}50\n"
        for epoch in (1, 2, 3)
    ]
    assert Parsed("perplexity").feed("".join(lines)).end().curve == [69, 68, 67]
