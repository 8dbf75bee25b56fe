import math
import re

import jiwer
import numpy as np
import pytest
import sacrebleu
import torch

from tests.helpers.searches import curve_of, search_of
from tests.helpers.training import first_batch, fitted, gradient, read_pairs, trainer_of
from tuner.curves import perplexity
from tuner.errors import InputError
from tuner.training import scoring
from tuner.training.batch import padded
from tuner.training.config import ClipConfig
from tuner.training.evaluate import evaluate
from tuner.training.loops import LoopGuard
from tuner.training.loss import Loss, cross_entropy
from tuner.training.optimizer import clip
from tuner.training.tasks.seq2seq.scratch import decoding
from tuner.training.tasks.seq2seq.scratch.units import END, PAD, START
from tuner.training.update import UpdateFigures
from tuner.views.crashes import crash_patterns

STEADY = {"model": {"width": 16, "layers": 2, "heads": 2, "dropout": 0.0}}


def update(trainer, rate):
    """On the examples of the first update."""
    batch = first_batch(trainer)
    return UpdateFigures.read([trainer.updater.update([batch], len(batch["targets"]), rate)])[0]


def test_it_learns_and_repeats_itself_exactly(seq2seq):
    reports = fitted(seq2seq, max_epochs=6, label_smoothing=0.1, metrics=["cer", "bleu", "chrf"]).reports
    assert reports[-1]["perplexity"] < 0.8 * reports[0]["perplexity"]
    assert reports[-1]["train_perplexity_smoothed"] > reports[-1]["train_perplexity"]
    assert {"wer", "cer", "bleu", "chrf", "loss", "learning_rate", "grad_norm", "clipped_share"} < set(reports[0])
    again = fitted(seq2seq, max_epochs=6, label_smoothing=0.1, metrics=["cer", "bleu", "chrf"]).reports
    assert curve_of(again) == curve_of(reports)
    assert curve_of(fitted(seq2seq, seed=1).reports) != curve_of(fitted(seq2seq).reports)


def test_scores_equal_the_reference_libraries():
    truth, said = (
        ["the cat sat on the mat", "a b", "one two three four five"],
        ["the cat sat on mat", "", "one two three four six x"],
    )
    scores = scoring.score(truth, said, ["cer", "bleu", "chrf"])
    assert scores["wer"] == pytest.approx(100 * jiwer.wer(truth, said)) == pytest.approx(100 * 5 / 13)
    assert scores["substitutions"] == 1
    assert scores["deletions"] == 3
    assert scores["insertions"] == 1
    assert scores["cer"] == pytest.approx(100 * jiwer.cer(truth, said))
    assert scores["bleu"] == sacrebleu.corpus_bleu(said, [truth]).score
    assert scores["chrf"] == sacrebleu.corpus_chrf(said, [truth]).score


def test_the_loss_equals_torchs_and_huge_ones_are_infinite():
    logits, targets = torch.randn(5, 7), torch.randint(7, (5,))
    loss = cross_entropy(logits, targets, 0.2)
    torch.testing.assert_close(
        loss.smoothed, torch.nn.functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=0.2)
    )
    torch.testing.assert_close(loss.true, torch.nn.functional.cross_entropy(logits, targets, reduction="sum"))
    assert perplexity(300) == math.inf > perplexity(299)


@pytest.mark.parametrize("beam", [1, 3])
def test_evaluation_does_not_depend_on_the_batch_size(seq2seq, beam):
    trainer = fitted(seq2seq)
    results = [
        evaluate(trainer.task, trainer.data, "dev", trainer.config.model_copy(update={"eval_batch_size": size}), beam)
        for size in (1, 5, 64)
    ]
    for scores, hypotheses in results:
        assert scores == pytest.approx(results[0][0], rel=1e-6)
        assert hypotheses == results[0][1]
    assert len(hypotheses) == 23


def test_cached_decoding_equals_decoding_from_scratch(seq2seq):
    trainer = fitted(seq2seq | STEADY)
    model, sources = trainer.model.eval(), trainer.data.splits["dev"].sources
    batch, limits = padded(list(sources), PAD), torch.full((len(sources),), 8)
    cached = decoding.greedy(model, model.encode(batch), limits, LoopGuard([[]], enabled=False))
    assert decoding.beam_search(model, model.encode(batch), limits, 1) == cached
    for source, output in zip(sources, cached, strict=True):
        memory = model.encode(padded([source], PAD))
        best = model.logits(model.decode(torch.tensor([[START, *output]]), memory))[0].argmax(-1).tolist()
        assert best[:8] == [*output, END][:8]


@pytest.mark.parametrize("keys", [{}, {"normalize_loss": "batch"}, {"batch_type": "tokens"}])
def test_accumulated_batches_give_the_gradient_of_one_large_batch(seq2seq, keys):
    keys |= {"max_steps": 1, "grad_clip": 0}
    small, large = (trainer_of(seq2seq | STEADY | keys, batch_size=48 // n, accumulate=n) for n in (4, 1))
    for trainer in (small, large):
        trainer._train_epoch(None)
    torch.testing.assert_close(gradient(small), gradient(large), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("keys", [{"batch_size": 7}, {"batch_size": 40, "batch_type": "tokens"}])
def test_each_pass_sees_each_example_once(seq2seq, keys):
    plan = trainer_of(seq2seq | keys).plan
    passes = [[plan.update(number * plan.per_pass + step) for step in range(plan.per_pass)] for number in (0, 1)]
    for updates in passes:
        assert sorted(np.concatenate(updates)) == list(range(96))
        assert (
            max(len(update) * (plan.lengths[update].max() if "batch_type" in keys else 1) for update in updates)
            <= keys["batch_size"]
        )
    assert list(np.concatenate(passes[0])) != list(np.concatenate(passes[1]))


def test_validation_by_updates_ends_with_the_remainder(seq2seq):
    assert [r["step"] for r in fitted(seq2seq, max_epochs=9, validate_every=5, passes=2).reports] == [5, 10, 12]


def test_decay_follows_the_metric_and_stops_at_the_floor(seq2seq):
    keys = {"schedule": "plateau", "metric": "bleu", "lr_decay_patience": 0, "max_epochs": 9, "stop_at_min_lr": True}
    reports = fitted(seq2seq | keys, learning_rate=4e-12, min_lr=1e-12).reports
    assert [report["learning_rate"] for report in reports] == [4e-12, 4e-12, 2e-12]


def test_wsd_holds_the_peak_and_then_falls(seq2seq):
    reports = fitted(seq2seq, schedule="wsd", decay_ratio=0.5, learning_rate=0.009).reports
    # Of 18 updates the last 9 decay, so those after 11 and 17 others have 7/9 and 1/9 of the peak.
    assert [report["learning_rate"] for report in reports] == pytest.approx([0.009, 0.007, 0.001])


def test_clipping_clamps_first_and_groups_have_their_own_limit():
    own, shared = torch.zeros(2), torch.zeros(3)
    own.grad, shared.grad = torch.tensor([3.0, 4.0]), torch.tensor([math.nan, 90.0, -3.0])
    groups = [{"params": [own], "grad_clip": 0.5}, {"params": [shared]}]
    norm, clipped = clip(groups, ClipConfig(grad_clip=1, grad_clip_value=4))
    assert norm.item() == pytest.approx(math.sqrt(50))
    assert clipped.item()
    torch.testing.assert_close(own.grad, torch.tensor([0.3, 0.4]))
    torch.testing.assert_close(shared.grad, torch.tensor([0, 0.8, -0.6]))
    assert [part.item() for part in clip(groups[1:], ClipConfig(grad_clip=0))] == [pytest.approx(1), False]


def test_a_group_has_its_own_rate(seq2seq):
    trainer = trainer_of(seq2seq, param_groups=[{"match": "^encoder", "lr_factor": 0}])
    before = {name: parameter.clone() for name, parameter in trainer.model.named_parameters()}
    update(trainer, 0.01)
    for name, parameter in trainer.model.named_parameters():
        assert torch.equal(parameter, before[name]) == name.startswith("encoder")
    with pytest.raises(InputError, match="matches no parameter"):
        trainer_of(seq2seq, param_groups=[{"match": "encodre"}])


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision_unscales_before_it_clips(seq2seq, precision):
    trainers = [trainer_of(seq2seq | STEADY, precision=name, grad_clip=0.5) for name in ("fp32", precision)]
    norms = []
    for trainer in trainers:
        outcomes = (update(trainer, 0.0) for _ in range(20))  # fp16 first finds its scale
        norms.append(next(outcome.norm for outcome in outcomes if not outcome.skipped))
        assert gradient(trainer).norm().item() == pytest.approx(0.5, rel=1e-3)
    assert norms[1] == pytest.approx(norms[0], rel=0.05)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize(("bad", "skipped"), [(range(2), [2, 0, 0]), (range(6, 99), [0, 6, 4])])
def test_updates_without_a_finite_loss_are_skipped_and_a_run_of_them_diverges(seq2seq, bad, skipped, optimizer):
    trainer = trainer_of(seq2seq, optimizer=optimizer)
    real = trainer.task.loss
    trainer.task.loss = lambda *args: Loss(*(part * (math.nan if trainer.step in bad else 1) for part in real(*args)))
    trainer.fit()
    assert [report["skipped_updates"] for report in trainer.reports] == skipped
    assert math.isnan(trainer.reports[-1]["wer"]) == (len(bad) > 10)
    assert all(parameter.isfinite().all() for parameter in trainer.parameters)


@pytest.mark.parametrize("units", ["word", "char", "sentencepiece"])
def test_init_from_takes_the_weights_and_the_units(seq2seq, tmp_path, units):
    seq2seq["data"] |= {"units": units, "vocab_size": 20}
    first = fitted(seq2seq, optimizer="sgd")
    assert first.data.target_units.decode(first.data.target_units.encode("a b c")) == "a b c"
    first.save(tmp_path)
    seq2seq["data"]["train"] = seq2seq["data"]["test"]
    second = fitted(seq2seq, init_from=str(tmp_path), learning_rate=0, max_epochs=1)
    assert second.reports[0]["perplexity"] == first.reports[-1]["perplexity"]


@pytest.mark.parametrize(
    "text",
    [
        'a "b"\tc\nd\te\n',
        '\ufeffa "b"\tc\r\n\r\nd\te\t\r\n\t\r\n',
        '"a ""b"""\tc\nd\te',
        'My data\nid\tTarget\tSource\n1\tc\ta "b"\n2\te\td\n',
    ],
)
def test_a_tsv_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.tsv").write_bytes(text.encode())
    assert read_pairs((str(tmp_path / "t.tsv"),)) == [('a "b"', "c"), ("d", "e")]


def test_only_a_newline_ends_a_line_of_aligned_files(tmp_path):
    (tmp_path / "a").write_bytes("x\ty\u2028z\rw\nv\n".encode())
    (tmp_path / "b").write_text("1\n2\n")
    assert read_pairs((str(tmp_path / "a"), str(tmp_path / "b"))) == [("x y z w", "1"), ("v", "2")]


def test_the_advice_after_running_out_of_memory_gives_smaller_batches_that_learn_the_same(seq2seq, parallel_text):
    parallel_text["model"]["dropout"] = 0
    search = search_of(train="seq2seq", config=parallel_text, space={"learning_rate": {"choices": [0.01]}})
    search.fail(search.next(), "ran out", "out of GPU memory")
    (advice,) = crash_patterns(search.spec, search.record.trials)
    advised = {key: int(value) for key, value in re.findall(r"(\w+): (\d+)", advice)}
    assert advised == {"batch_size": 8, "accumulate": 2, "eval_batch_size": 32}
    largest, losses = [], []
    for keys in ({}, advised):
        trainer = fitted(seq2seq, **keys, max_epochs=1)
        largest.append(max(map(len, trainer._own_batches(trainer.plan.update(0)))))
        losses.append(trainer.reports[0]["loss"])
    assert largest == [16, 8]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize(
    ("order", "limit", "words"),
    [
        (sorted, 50, "sorted by source"),
        (lambda rows: sorted(rows, key=len), 50, "length"),
        (list, 50, None),
        (sorted, None, None),
    ],
)
def test_a_limit_on_a_sorted_file_gets_a_note(seq2seq, tmp_path, order, limit, words):
    (tmp_path / "train.tsv").write_text("\n".join(order((tmp_path / "train.tsv").read_text().splitlines())))
    seq2seq["data"]["train_limit"] = limit
    notes = [note for note in trainer_of(seq2seq).data.notes if "train_limit takes the first 50 examples" in note]
    assert [words in note for note in notes] == ([True] if words else [])


def test_a_pilot_has_every_pass_and_the_whole_schedule_on_a_share_of_the_data(seq2seq):
    keys = {"batch_size": 2, "warmup_steps": 48, "schedule": "linear"}
    whole, pilot = trainer_of(seq2seq, **keys), fitted(seq2seq, **keys, pilot_share=1 / 16)

    assert (whole.plan.total, pilot.plan.total) == (144, 9)
    passes = [sorted(row for step in range(first, first + 3) for row in pilot.plan.update(step)) for first in (0, 3, 6)]
    assert passes[0] == passes[1] == passes[2]
    assert len(passes[0]) == 6
    assert [pilot.schedule.rate(step) for step in range(9)] == pytest.approx(
        [whole.schedule.rate(16 * step) for step in range(9)]
    )
    assert [("wer" in report, report["pilot_share"]) for report in pilot.reports] == [(False, 1 / 16)] * 3
