"""Pretrained encoder-decoders, and the tables that parallel text comes in."""

import json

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

PAIRS = [("yes", "ja"), ("no", "nie"), ("a cow", "die kuh"), ("good", "gut")]
FAMILIES = {
    "t5": {"source_prefix": "to de: "},
    "marian": {"target_language": "deu"},
    "mbart": {"source_language": "en_XX", "target_language": "de_DE"},
    "mbart50": {"source_language": "fr_XX", "target_language": "de_DE"},
    "nllb": {"source_language": "fra_Latn", "target_language": "deu_Latn"},
}


@pytest.fixture
def translation(tmp_path):
    def settings(family):
        torch.manual_seed(0)
        (tmp_path / "p.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS))
        data = dict.fromkeys(("train", "dev"), str(tmp_path / "p.tsv"))
        model = getattr(tiny_text, family)(tmp_path / family)
        keys = {"max_epochs": 1, "metric": "chrf", "metrics": ["bleu"], "learning_rate": 0.02, "threads": 1}
        return {"task": "seq2seq", "data": data, "model": model} | keys | FAMILIES[family]

    return settings


def plain_inputs(tokenizer, family, **options):
    prefix = {"t5": "to de: ", "marian": ">>deu<< "}.get(family, "")
    return tokenizer([prefix + source for source, _ in PAIRS], padding=True, return_tensors="pt", **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_is_the_models_own_but_for_the_language_token(translation, family):
    config = translation(family)
    trainer = trainer_of(config)
    languages = {"src_lang": config.get("source_language"), "tgt_lang": config.get("target_language")}
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        config["model"], **languages if languages["src_lang"] else {}
    )
    inputs = plain_inputs(tokenizer, family, text_target=[target for _, target in PAIRS])
    labels = inputs["labels"].masked_fill(inputs["labels"] == tokenizer.pad_token_id, -100)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(config["model"])
    logits = model(**dict(inputs) | {"labels": labels}).logits
    if languages["src_lang"]:
        labels[labels == tokenizer.convert_tokens_to_ids(config["target_language"])] = -100
    own = torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels).item()
    assert evaluate(trainer.task, trainer.data, "dev", trainer.config)[0]["loss"] == pytest.approx(own, rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_it_learns_and_its_checkpoint_translates_with_plain_generate(translation, family, tmp_path):
    trainer = fitted(translation(family), validate_every=150, dropout=0)
    assert trainer.reports[-1]["chrf"] == 100
    assert evaluate(trainer.task, trainer.data, "dev", trainer.config, beam=2)[0]["chrf"] == 100
    trainer.task.save(tmp_path / "saved")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "saved")
    outputs = model.generate(**plain_inputs(tokenizer, family), max_new_tokens=20)
    assert tokenizer.batch_decode(outputs, skip_special_tokens=True) == [target for _, target in PAIRS]
    assert getattr(tokenizer, "src_lang", None) == FAMILIES[family].get("source_language")


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_hypotheses_that_never_end_do_not_depend_on_their_batch(translation, family):
    trainer = trainer_of(translation(family))
    configs = [trainer.config.model_copy(update={"eval_batch_size": size}) for size in (1, 4)]
    alone, together = (evaluate(trainer.task, trainer.data, "dev", config)[1] for config in configs)
    assert alone == together


@pytest.mark.parametrize(
    ("family", "keys", "line", "words"),
    [
        ("nllb", {"target_language": None}, "", "target_language: .* is multilingual"),
        ("nllb", {"target_language": "de"}, "", "has no 'de'. It has deu_Latn"),
        ("marian", {"target_language": None}, "", "Name the language"),
        ("mbart", {}, f"{'a ' * 30}\tb\n", r"takes 40 tokens[^$]*p.tsv:5: the source has 62"),
        ("t5", {}, f"a\t{'我喜欢猫' * 20}\n", "no tokens for 8.*p.tsv:5"),
    ],
)
def test_what_does_not_fit_the_model_is_named(translation, tmp_path, family, keys, line, words):
    config = translation(family) | keys
    with (tmp_path / "p.tsv").open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=words):
        tasks.prepare(tasks.parse(config), thorough=True)


def test_a_model_of_another_kind_is_refused(translation, tmp_path):
    with pytest.raises(InputError, match="is a llama, not an encoder-decoder"):
        trainer_of(translation("t5"), model=tiny_text.llama(tmp_path / "llama"))


def as_table(form, folder):
    """The source, and the other keys that it takes."""
    flat = {"english": [source for source, _ in PAIRS], "german": [target for _, target in PAIRS]}
    nested = datasets.Dataset.from_dict({"translation": [{"de": target, "en": source} for source, target in PAIRS]})
    columns = {"columns": {"source": "english", "target": "german"}}
    path = str(folder / f"t.{form}")
    if form == "parquet":
        nested.to_parquet(path)
        return path, {"columns": {"source": "translation.en", "target": "translation.de"}}
    if form == "saved":
        datasets.DatasetDict(train=nested, validation=nested).save_to_disk(path)
        return {"dataset": path}, {}
    if form == "jsonl":
        (folder / "t.jsonl").write_text(
            "\n".join(json.dumps({"src": source, "tgt": target}) for source, target in PAIRS)
        )
        return path, {}
    if form == "languages.csv":
        datasets.Dataset.from_dict({"German": flat["german"], "English": flat["english"]}).to_csv(path, sep=";")
        return path, {}
    datasets.Dataset.from_dict({"id": range(4)} | flat).to_csv(path, sep="," if form == "csv" else "\t")
    return path, columns


@pytest.mark.parametrize("form", ["parquet", "saved", "jsonl", "csv", "tsv", "languages.csv"])
def test_every_kind_of_table_gives_the_same_pairs(tmp_path, form):
    source, keys = as_table(form, tmp_path)
    config = {"task": "seq2seq", "max_epochs": 1, "source_language": "en_XX", "target_language": "de_DE"}
    data = tasks.prepare(tasks.parse(config | {"data": {"train": source, "dev": source} | keys}))
    dev = data.splits["dev"]
    sources = [data.source_units.decode(np.array(row[:-1])) for row in dev.sources]
    assert list(zip(sources, dev.references, strict=True)) == PAIRS


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
@pytest.mark.parametrize("side", ["source_language", "target_language"])
@pytest.mark.parametrize("family", ["nllb", "mbart", "mbart50"])
def test_a_new_language_starts_as_its_relative_and_ships(translation, tmp_path, family, side, lora):
    config = translation(family) | {"lora": lora}
    code = "grk_Latn" if family == "nllb" else "gk_IT"
    new = config | {side: code, "new_languages": {code: config[side]}}
    related, added = (trainer_of(keys) for keys in (config, new))
    losses = [evaluate(one.task, one.data, "dev", one.config)[0]["loss"] for one in (related, added)]
    assert losses[1] == pytest.approx(losses[0], abs=0.02)  # the softmax has one more entry
    ids = added.data.tokens.tokenizer.convert_tokens_to_ids([code, config[side]])
    assert torch.equal(*added.model.get_input_embeddings().weight[ids])
    added.fit()
    (saved := tmp_path / "saved").mkdir()
    added.task.save(saved)
    shipping.finish(added.config, saved)
    tokenizer = transformers.AutoTokenizer.from_pretrained(saved)
    inputs = plain_inputs(tokenizer, family)
    assert inputs["input_ids"][2].tolist() == added.data.splits["dev"].sources[2].tolist()
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(saved)
    first = tokenizer.convert_ids_to_tokens(model.generate(**inputs, max_new_tokens=3)[0])
    assert new["target_language"] in first[:2]
    assert trainer_of(new, model=str(saved)).data.tokens.new_rows == {}


@pytest.mark.parametrize(("language", "offer"), [("de", "It has deu_Latn."), ("grk_Latn", "Its codes are like")])
def test_a_missing_language_is_offered_its_own_code_or_a_new_one_and_no_stranger(translation, language, offer):
    with pytest.raises(InputError, match=f"{offer}.*new_languages: {{{language}: "):
        trainer_of(translation("nllb"), target_language=language)


def test_a_pair_that_is_too_long_can_be_skipped_and_the_first_is_shown(translation, tmp_path):
    config = translation("nllb")
    (tmp_path / "p.tsv").write_text(f"{'long ' * 20}\tlang\nyes\tja\n")
    with pytest.raises(InputError, match=r"data.too_long: skip"):
        trainer_of(config)
    data = trainer_of(config, data=config["data"] | {"too_long": "skip"}).data
    assert data.splits["dev"].references == ["ja"]
    assert "1 of 2 pairs are skipped" in data.notes[0]
    assert data.examples_as_seen()[0][1].replace(" ", "") == "fra_Latnyes</s>→</s>deu_Latn[[ja</s>]]"
