"""A hypothesis that loops is stopped, and a few of them cost no more than their own examples."""

import json
import math

import jiwer
import pytest
import torch

from tests.helpers.training import fitted, trainer_of
from tuner.result import Score
from tuner.space import yaml_io
from tuner.training import soup, tasks
from tuner.training.evaluate import Evaluation, evaluate
from tuner.training.final_scores import Model, score_all
from tuner.training.loops import Hypothesis
from tuner.training.tasks.seq2seq.scratch import decoding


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


@pytest.mark.parametrize("beam", [1, 2])
@pytest.mark.parametrize("kind", ["whisper", "translation", "scratch"])
def test_the_unguarded_scores_are_those_of_a_task_that_has_no_guard(configs, seq2seq, kind, beam):
    config = configs.get(kind, seq2seq) | {"max_output_length": 40, "metrics": ["cer"]}
    found = {}
    for is_on in (True, False):
        trainer = trainer_of(config, stop_loops=is_on)
        make_it_say(trainer, 70 if kind == "whisper" else 5)
        found[is_on] = Evaluation(trainer.task, trainer.data, "dev", trainer.config, beam)
    assert found[True].unguarded_figures() == found[False].figures
    assert found[True].figures["cer"] < found[False].figures["cer"]


@pytest.mark.parametrize("looping", [[], [1]])
def test_only_a_batch_in_which_the_guard_fired_is_decoded_again(seq2seq, looping):
    trainer = trainer_of(seq2seq, eval_batch_size=1)
    references = trainer.data.splits["dev"].references
    decoded = []

    def decode(batch, beam, stop_loops):
        (index,) = batch.indices.tolist()
        decoded.append(index)
        if index in looping:
            return 0, [Hypothesis(references[index] + " la" * (5 if stop_loops else 50), stop_loops)]
        return 0, [Hypothesis(references[index])]

    trainer.task.evaluate = decode
    figures = Evaluation(trainer.task, trainer.data, "dev", trainer.config).unguarded_figures()
    assert decoded[len(references) :] == looping
    assert (figures["insertions"], figures["deletions"]) == (50 * len(looping), 0)


@pytest.fixture
def always_loops(monkeypatch):
    """Make every model from scratch choose one token for ever."""
    plain = decoding._next_scores
    monkeypatch.setattr(decoding, "_next_scores", lambda *given: plain(*given).index_fill(1, torch.tensor([5]), 1e4))


def test_the_final_scores_and_the_soups_are_also_given_with_no_guard(seq2seq, tmp_path, always_loops):
    config = seq2seq | {"max_output_length": 40, "metric": "cer"}
    (folder := tmp_path / "saved").mkdir()
    fitted(config, max_epochs=1).save(folder)
    guarded, plain = (
        score_all(Model(config | {"stop_loops": is_on}, folder), None, None).scores.best for is_on in (True, False)
    )
    assert (guarded.dev_unguarded, guarded.test_unguarded) == pytest.approx((plain.dev, plain.test))
    assert guarded.dev < plain.dev == plain.dev_unguarded
    assert guarded.test < plain.test == plain.test_unguarded

    # A model that was tested before keeps both of its test scores.
    again = score_all(Model(config, folder, Score(1, 2, 3, 4)), None, None).scores.best
    assert again == Score(guarded.dev, 2, guarded.dev_unguarded, 4)

    mixed = soup.greedy_soup(tasks.parse(config), soup.Soup(folder, [folder], math.inf), [folder], tmp_path)
    assert (mixed.dev, mixed.dev_unguarded) == (guarded.dev, guarded.dev_unguarded)


def test_tuner_train_also_gives_its_scores_with_no_guard(seq2seq, cli, tmp_path, always_loops):
    config = seq2seq | {"max_output_length": 40, "metric": "cer", "max_epochs": 1, "beam_size": 1}
    (tmp_path / "c.yaml").write_text(yaml_io.dump(config))
    assert "test, no loop guard: " in cli("train", "c.yaml", "--out", "on")[1]
    assert "no loop guard" not in cli("train", "c.yaml", "--out", "off", "--set", "stop_loops=false")[1]
    guarded, plain = (json.loads((tmp_path / out / "scores.json").read_text()) for out in ("on", "off"))
    for split in ("dev", "test"):
        assert guarded[f"{split}_unguarded"] == plain[split] == plain[f"{split}_unguarded"] != guarded[split]
