import json
import math

import pytest
import torch
import transformers

from tests.helpers.training import fitted, trainer_of
from tuner.errors import InputError
from tuner.training.evaluate import evaluate


@pytest.fixture
def saved(lm, tmp_path):
    trainer = fitted(lm)
    assert trainer.reports[-1]["perplexity"] < trainer.reports[0]["perplexity"] / 2
    assert "wer" not in trainer.reports[0]
    trainer.task.save(tmp_path / "saved")
    return str(tmp_path / "saved")


def perplexities(config, rows):
    """Ours, and the one from the model's own loss on rows of (ids, labels)."""
    trainer, model = trainer_of(config), transformers.AutoModelForCausalLM.from_pretrained(config["model"])
    counts = [sum(label != -100 for label in labels[1:]) for _, labels in rows]
    losses = [model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() for ids, labels in rows]
    own = math.exp(sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts))
    return evaluate(trainer.task, trainer.data, "dev", trainer.config)[0]["perplexity"], pytest.approx(own, rel=1e-5)


@pytest.mark.parametrize("batch", [1, 5])
def test_perplexity_of_packed_text_is_the_models_own(lm, saved, tmp_path, batch):
    ids = transformers.AutoTokenizer.from_pretrained(saved).encode((tmp_path / "a.txt").read_text())
    assert len(ids) % 24 > 1  # a last, short block
    rows = [(ids[start : start + 24],) * 2 for start in range(0, len(ids), 24)]
    ours, own = perplexities(lm | {"model": saved, "eval_batch_size": batch}, rows)
    assert ours == own


def test_only_responses_and_texts_count_not_prompts_or_padding(lm, saved, tmp_path):
    records = [
        {"prompt": "to be or", "response": " not"},
        {"prompt": "that", "response": " is the question"},
        {"text": "to be"},
    ]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, records)))
    lm["data"]["dev"] = str(tmp_path / "b.jsonl")
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(saved), []
    for record in records:
        prompt = tokenizer.encode(record.get("prompt", ""))
        rest = [*tokenizer.encode(record.get("response") or record["text"]), tokenizer.eos_token_id]
        rows.append((prompt + rest, [-100] * len(prompt) + rest))
    ours, own = perplexities(lm | {"model": saved}, rows)
    assert ours == own


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"prompt": "%s", "response": "a"}' % ("xyz " * 20), r"longer than data.block_size[^$]*b.jsonl:2"),
        ('{"txt": "a"}', "b.jsonl:2: needs `text`"),
        ('{"text": "a"', "b.jsonl:2: not JSON"),
    ],
)
def test_a_row_that_cannot_be_used_is_named(lm, tmp_path, line, words):
    (tmp_path / "b.jsonl").write_text('{"text": "fine"}\n' + line)
    lm["data"]["dev"] = str(tmp_path / "b.jsonl")
    with pytest.raises(InputError, match=words):
        trainer_of(lm)
