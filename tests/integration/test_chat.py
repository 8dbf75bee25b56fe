"""The tokens that a language model is taught: BOS, long texts, prompts, chats and datasets."""

import json
import re

import datasets
import numpy as np
import pytest
import torch
import transformers

from tests.helpers import tiny_text
from tests.helpers.training import fitted, trainer_of
from tuner.errors import InputError
from tuner.training import shipping, tasks
from tuner.training.evaluate import evaluate
from tuner.training.tasks.lm import texts

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Say yes."},
    {"role": "assistant", "content": " yes"},
    {"role": "user", "content": "Again?"},
    {"role": "assistant", "content": "Say yes."},
]
# As Qwen 3 does, it writes an empty thought into the last turn only.
THINKING = tiny_text.CHATML.replace(
    "{{ m.content", "{% if loop.last and m.role == 'assistant' %}<think></think>{% endif %}{{ m.content"
)
STRICT = "{% if messages[0].role != 'user' %}{{ raise_exception('Begin with the user') }}{% endif %}" + tiny_text.CHATML


def config_of(model, source, **data):
    keys = {"max_epochs": 2, "learning_rate": 0.01, "threads": 1}
    return {"task": "lm", "model": model, "data": {"train": source, "dev": source, "block_size": 100} | data} | keys


def jsonl(folder, *rows):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "rows.jsonl")


def taught(config, split="dev"):
    """For each block, its text and the part that is in the loss."""
    data = tasks.prepare(tasks.parse(config))
    examples = data.splits[split]

    def spelt(ids):
        return "".join(data.tokenizer.convert_ids_to_tokens(ids.tolist()))

    return [(spelt(ids), spelt(ids[mask])) for ids, mask in zip(examples.blocks, examples.predicted, strict=True)]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_text.llama(tmp_path_factory.mktemp("llama"))


def test_every_block_begins_with_bos_where_the_tokenizer_adds_one(llama, tmp_path):
    (tmp_path / "a.txt").write_text("abcdefgh")
    blocks = taught(config_of(llama, str(tmp_path / "a.txt"), block_size=5))
    assert blocks == [("<s>▁abc", "▁abc"), ("<s>defg", "defg"), ("<s>h", "h")]


@pytest.mark.parametrize("line", ["to be to do\n\n", "tobe\ntodo\n", "word "])
def test_a_long_text_is_tokenized_in_pieces_to_the_same_tokens(llama, tmp_path, monkeypatch, line):
    monkeypatch.setattr(texts, "_PIECE", 50)
    (tmp_path / "a.txt").write_text(line * 60)
    assert len(list(texts.Text(line * 60, False).pieces())) > 4
    data = tasks.prepare(tasks.parse(config_of(llama, str(tmp_path / "a.txt"))))
    blocks = data.splits["dev"].blocks
    assert np.concatenate([block[1:] for block in blocks]).tolist() == data.tokenizer.encode(line * 60)[1:]
    assert isinstance(blocks[0].base, np.memmap)


def test_a_response_gets_no_space_or_bos_of_its_own(llama, tmp_path):
    rows = jsonl(tmp_path, {"prompt": "Say:", "response": "yes"}, {"prompt": "<s>go t", "completion": "o"})
    assert taught(config_of(llama, rows)) == [("<s>▁Say:yes</s>", "yes</s>"), ("<s>▁go▁to</s>", "▁to</s>")]


@pytest.mark.parametrize("template", [tiny_text.CHATML, THINKING])
def test_only_the_assistants_turns_are_in_the_loss(tmp_path, template):
    config = config_of(
        tiny_text.llama(tmp_path / "model", template), jsonl(tmp_path, {"messages": CHAT}), block_size=128
    )
    thought = "<think></think>" * (template == THINKING)  # a model that is asked must write that too
    assert [predicted for _, predicted in taught(config)] == [f"yes<|end|>{thought}Say▁yes.<|end|>"]
    trainer = trainer_of(config)
    split = trainer.data.splits["dev"]
    ids = trainer.data.tokenizer.apply_chat_template(CHAT, return_tensors="pt")["input_ids"]
    assert split.blocks[0].tolist() == ids[0].tolist()
    labels = ids.masked_fill(~torch.tensor(split.predicted[0]), -100)
    own = transformers.AutoModelForCausalLM.from_pretrained(config["model"])(ids, labels=labels).loss.item()
    assert evaluate(trainer.task, trainer.data, "dev", trainer.config)[0]["loss"] == pytest.approx(own, rel=1e-5)


def test_a_thought_is_learnt_whole_and_a_turn_without_weight_is_not(tmp_path):
    template = THINKING.replace("loop.last and", "loop.last and '<think>' not in m.content and")
    chat = [CHAT[1], CHAT[2] | {"weight": 0}, CHAT[3], {"role": "assistant", "content": "<think>so</think>no"}]
    config = config_of(tiny_text.llama(tmp_path / "model", template), jsonl(tmp_path, {"messages": chat}))
    assert taught(config)[0][1] == "<think>so</think>no<|end|>"


def test_what_could_be_read_in_two_ways_is_read_as_text_with_a_note(llama, tmp_path):
    (tmp_path / "a.tsv").write_text("go\tto\ntext\tb\nno more\n")
    rows = jsonl(tmp_path, {"text": "go to", "prompt": "go", "completion": " to"})
    for source, words in {str(tmp_path / "a.tsv"): "read as plain text", rows: "read by its `text`"}.items():
        config = config_of(llama, source)
        assert taught(config)[0][1].startswith("▁go")
        assert words in tasks.prepare(tasks.parse(config), thorough=True).notes[0]


def test_a_model_that_every_trial_would_fail_on_is_refused_first(tmp_path):
    config = tasks.parse(config_of(tiny_text.llama(tmp_path / "model"), jsonl(tmp_path, {"text": "a <new>"})))
    tokenizer = tiny_text.llama_tokenizer()
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match=r"gives token \d+, but it has \d+ embeddings"):
        tasks.check_model(config, tasks.prepare(config))
    (tmp_path / "model/model.safetensors").unlink()
    with pytest.raises(InputError, match="has no weights"):
        tasks.check_model(config, tasks.prepare(config))


def test_chats_read_the_same_however_they_are_kept(llama, tmp_path):
    chat = CHAT[1:3]
    expected = taught(config_of(llama, jsonl(tmp_path, {"messages": chat})))
    sharegpt = [{"from": "human", "value": "Say yes."}, {"from": "GPT", "value": " yes"}]
    (tmp_path / "list.json").write_text(json.dumps([{"conversations": sharegpt}], indent=2))
    table = datasets.Dataset.from_list([{"talk": [chat[0] | {"name": "me"}, chat[1] | {"name": None}], "text": "no"}])
    table.to_parquet(tmp_path / "a.parquet")
    assert taught(config_of(llama, str(tmp_path / "list.json"))) == expected
    assert taught(config_of(llama, str(tmp_path / "a.parquet"), columns={"messages": "talk"})) == expected
    in_parts = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in chat]
    assert taught(config_of(llama, jsonl(tmp_path, {"messages": json.dumps(in_parts)}))) == expected
    assert taught(config_of(llama, jsonl(tmp_path, {"prompt": chat[:1], "completion": chat[1:]}))) == expected


@pytest.mark.parametrize(
    ("template", "messages", "words"),
    [
        (STRICT, CHAT, r"rows.jsonl:2: the model's template refuses it \(Begin with the user"),
        (STRICT, CHAT[1:2], "rows.jsonl:2: no turn has the role `assistant`"),
        (STRICT, [{"role": "user"}], "rows.jsonl:2: turn 1 needs"),
        (STRICT, "hello", "rows.jsonl:2: messages must be a list"),
        (STRICT, CHAT[1:] * 2, r"longer than data.block_size[^$]*rows.jsonl:2"),
        (None, CHAT, "model: has no chat template"),
    ],
)
def test_a_chat_that_cannot_be_used_is_named(tmp_path, template, messages, words):
    rows = jsonl(tmp_path, {"messages": CHAT[1:3]}, {"messages": messages})
    with pytest.raises(InputError, match=words):
        trainer_of(config_of(tiny_text.llama(tmp_path / "model", template), rows))


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_language_model_inside_a_nested_config(tmp_path, family, lora):
    config = config_of(getattr(tiny_text, family)(tmp_path / "model"), jsonl(tmp_path, {"text": "to be or not"}))
    config |= {"lora": lora, "dropout": 0.1}
    tasks.check_model(tasks.parse(config), tasks.prepare(tasks.parse(config)))
    trainer = fitted(config)
    assert trainer.data.width == 16
    assert trainer.reports[1]["loss"] < trainer.reports[0]["loss"]
    assert len(trainer.updater.optimizer.state) == len(trainer.parameters)  # each has had a gradient
    (tmp_path / "saved").mkdir()
    trainer.task.save(tmp_path / "saved")
    shipping.finish(trainer.config, tmp_path / "saved")
    ids = torch.tensor(trainer.data.splits["dev"].blocks[0]).long()[None]
    own = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")(ids, labels=ids).loss.item()
    assert own == pytest.approx(trainer.reports[1]["loss"], rel=1e-4)
    with pytest.raises(InputError, match="more than the model's 128 positions"):
        trainer_of(config, data=config["data"] | {"block_size": 129})


@pytest.fixture
def corpus(tmp_path):
    parts = {"train": ["a", "", "b", "c"], "validation": ["d"]}
    return datasets.DatasetDict({name: datasets.Dataset.from_dict({"text": rows}) for name, rows in parts.items()})


@pytest.mark.parametrize("form", ["saved", "files"])
def test_a_dataset_gives_its_usual_splits_or_a_named_part(llama, corpus, tmp_path, monkeypatch, form):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    if form == "saved":
        corpus.save_to_disk(tmp_path / "set")
    else:
        for name, part in corpus.items():
            part.to_parquet(tmp_path / f"set/data/{name}-00000-of-00001.parquet")

    def letters(role, **keys):
        return [text[4] for text, _ in taught(config_of(llama, {"dataset": str(tmp_path / "set")} | keys), role)]

    assert letters("train") == [*"abc"]
    assert letters("dev") == ["d"]
    assert letters("dev", split="train[-50%:]") == [*"bc"]
    with pytest.raises(InputError, match=r"data.train: .* has no split 'test', only train, validation"):
        letters("dev", split="test")


def test_one_table_is_never_taken_for_a_split_that_it_lacks(llama, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    corpus["train"].save_to_disk(saved := str(tmp_path / "saved"))
    corpus["train"].to_parquet(tmp_path / "shards/part-0.parquet")
    corpus["train"].to_json(lines := str(tmp_path / "a.jsonl"))
    for source in (saved, {"dataset": saved}, str(tmp_path / "shards"), {"dataset": lines}):
        assert len(taught(config_of(llama, source))) == 3
    assert "seems to be the training set" in tasks.prepare(tasks.parse(config_of(llama, saved))).describe()
    for split in ("validation", "validation[:1]"):
        with pytest.raises(InputError, match="has no split 'validation"):
            taught(config_of(llama, {"dataset": saved, "split": split}))


def test_a_missing_column_or_a_broken_file_is_named(llama, corpus, tmp_path):
    corpus["train"].rename_column("text", "body").to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a.parquet, row 1: needs `text`.* It has body"):
        trainer_of(config_of(llama, str(path)))
    assert len(taught(config_of(llama, str(path), columns={"text": "body"}))) == 3
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"a.parquet: not a whole Parquet file"):
        trainer_of(config_of(llama, str(path)))


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_the_saved_model_stops_at_the_token_that_ends_its_turn(llama, tmp_path, lora):
    trainer = trainer_of(config_of(llama, jsonl(tmp_path, {"messages": CHAT})), lora=lora)
    (tmp_path / "saved").mkdir()
    trainer.task.save(tmp_path / "saved")
    shipping.finish(trainer.config, tmp_path / "saved")
    stops = transformers.GenerationConfig.from_pretrained(tmp_path / "saved").eos_token_id
    assert stops == trainer.data.tokenizer.convert_tokens_to_ids(["</s>", "<|end|>"])


def test_the_dry_run_counts_the_loss_and_shows_each_kind_of_turn_once(llama, tmp_path, cli):
    short = {"messages": [CHAT[1], CHAT[4]]}
    rows = jsonl(tmp_path, short, short, {"messages": [CHAT[0], CHAT[3], CHAT[2]]})
    config = {"model": llama, "data": {"train": rows, "dev": rows, "block_size": 100}}
    space = {"train": "lm", "metric": "loss", "max_epochs": 1, "config": config}
    (tmp_path / "s.yaml").write_text(json.dumps(space | {"space": {"learning_rate": {"choices": [0.1]}}}))
    out = cli("run", "s.yaml", "--dry-run")[1]
    assert "3 rows, as 3 examples, with 22 tokens in the loss" in out
    assert [f"rows.jsonl:{number}:" in out for number in (1, 2, 3)] == [True, False, True]
    assert re.findall(r"\[\[(.*)\]\]\n", out.replace(" ", "").replace("▁", "")) == ["Sayyes.<|end|>", "yes<|end|>"]
