"""A hypothesis that loops is stopped, and a few of them cost no more than their own examples."""

import math

import jiwer
import pytest
import torch

from tests.helpers.training import fitted, trainer_of
from tuner.training.evaluate import evaluate


def make_it_say(trainer, token):
    """Make the model choose this token for ever. Returns a list that grows with each call of the output layer."""
    calls = []

    def changed(logits):
        calls.append(len(logits))
        logits = logits.clone()
        logits[..., token] = 1e4
        return logits

    model = trainer.model
    if hasattr(model, "logits"):
        model.logits = lambda hidden, plain=model.logits: changed(plain(hidden))
    else:
        model.get_output_embeddings().register_forward_hook(lambda _, __, logits: changed(logits))
    return calls


@pytest.mark.parametrize("beam", [1, 2])
@pytest.mark.parametrize("kind", ["whisper", "translation", "scratch"])
def test_a_model_that_always_loops_is_stopped_and_does_worse_than_silence(configs, seq2seq, kind, beam):
    config = configs.get(kind, seq2seq) | {"max_output_length": 40, "metrics": ["cer"]}
    steps, found = {}, {}
    for is_on in (True, False):
        trainer = trainer_of(config, stop_loops=is_on)
        calls = make_it_say(trainer, 70 if kind == "whisper" else 5)
        found[is_on] = evaluate(trainer.task, trainer.data, "dev", trainer.config, beam)
        steps[is_on] = len(calls)
    scores, hypotheses = found[True]
    assert hypotheses.count("") == math.ceil(len(hypotheses) / 20)
    assert scores["repetition_loops"] == len(hypotheses)
    assert scores["cer"] > 100
    assert min(map(len, found[False][1])) >= 38
    assert beam > 1 or steps[True] < steps[False] / 2


def test_a_model_that_loops_on_one_clip_loses_that_clip_and_no_more(asr):
    trainer = fitted(asr, validate_every=60, batch_size=5)
    sound, before = evaluate(trainer.task, trainer.data, "dev", trainer.config)
    hook = trainer.model.proj_out.register_forward_hook
    steps = []

    def loop_in_the_longest_clip(_, __, logits):
        steps.append(None)
        if 1 < len(steps) <= 13:  # the first call is the loss, and the longest clip is the last row
            return logits.index_put((torch.tensor([-1]), torch.tensor([70])), torch.tensor(1e4))

    with hook(loop_in_the_longest_clip):
        scores, after = evaluate(trainer.task, trainer.data, "dev", trainer.config)
    assert after == [*before[:2], "", *before[3:]]
    assert scores["repetition_loops"] == sound["repetition_loops"] + 1
    references, hypotheses = (
        list(map(trainer.data.normalize, side)) for side in (trainer.data.splits["dev"].references, after)
    )
    assert sound["wer"] < scores["wer"] == pytest.approx(100 * jiwer.wer(references, hypotheses))


@pytest.mark.parametrize("beam", [1, 4])
def test_the_padding_of_a_short_translation_is_no_loop(configs, tmp_path, beam):
    (tmp_path / "p.tsv").write_text("a\tb\nthe long one\tthe quick brown fox jumps\n")
    data = dict.fromkeys(("train", "dev"), str(tmp_path / "p.tsv"))
    trainer = fitted(configs["translation"], data=data, validate_every=100, dropout=0, max_output_length=40)
    scores, hypotheses = evaluate(trainer.task, trainer.data, "dev", trainer.config, beam)
    assert hypotheses[0] == "b"
    assert len(hypotheses[1]) > 15
    assert scores["repetition_loops"] == 0
