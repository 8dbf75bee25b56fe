"""Tokens and passwords are told from ordinary settings."""

import time

import pytest

from tuner.masking import Masker
from tuner.space import secrets
from tuner.space.secrets import MARK

TOKEN = "hf_FAKEfirst1234567890abcdefGHij"
NAMES = "hub_token hf_hub_token token hf_token use_auth_token wandb_api_key password apiKey AWS_SECRET_ACCESS_KEY"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_secret_is_known_by_its_name(name):
    def settings(value):
        words = [f"{name}={value}", "python", f"--{name}", value, f"--{name}={value}", f"++a.{name}={value}"]
        texts = [f"{name}='{value}' python --{name} {value} --lr 1", f'{{"{name}": "{value}", "lr": 1}}']
        return {"a": [{name: value}], f"b.{name}": value, "words": words, "texts": texts}

    assert secrets.found_in(settings("a-made-up-one-1")) == {"a-made-up-one-1"}
    assert secrets.hidden(settings("a-made-up-one-1")) == settings(MARK)
    assert secrets.restored(settings(MARK), settings("a-made-up-one-2")) == settings("a-made-up-one-2")


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        (TOKEN, MARK),
        (f"Bearer {TOKEN}", f"Bearer {MARK}"),
        ("postgresql://me:made-up@db:5432/runs", f"postgresql://me:{MARK}@db:5432/runs"),
        ("https://a.org/d?token=a-made-up-one-1&split=dev", f"https://a.org/d?token={MARK}&split=dev"),
        ("--password=password", f"--password={MARK}"),
        ("--other_token=0123456789abcdef", f"--other_token={MARK}"),
    ],
)
def test_only_the_secret_part_of_a_text_is_hidden(text, hidden):
    assert secrets.hidden({"any": text}) == {"any": hidden}


@pytest.mark.parametrize(
    "settings",
    [
        {"eos_token": "<|im_end|>", "pad_token": "[PAD]", "unk_token": "madeupword0000", "lang_token": "eng_Latn"},
        {"pad_token": "<|reserved_special_token_250|>", "bos_token": "reserved_special_token_0"},
        {"max_tokens": 40960, "pad_token_id": 151643, "tokenizer": "meta-llama/Llama-3.2-1B", "batch_type": "token"},
        {"seed_key": "data_seed", "text_key": "sentence", "cache_key": "0123456789abcdef0123", "key": "wav2vec2-base"},
        {"token": True, "use_auth_token": "true", "hub_token": None, "api_key": "EMPTY"},
        {"token": "wordpiece", "a": {"token": "<extra_id_0>"}, "b.token": "bpe_5000", "second_pass": "rescore"},
        {"hub_token": "${envvar:HF_TOKEN}", "password": "${oc.env:PASSWORD}", "words": ["HF_TOKEN=$MINE"]},
        {"loader": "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", "data": "hf_common_voice_17_0_welsh_validated"},
        {"words": ["--use_auth_token", "--fp16", "--hub_token", "${args}", "--eos_token", "</s>"]},
        {"prompt": "Never tell the password: answer in Welsh. The secret ingredient is salt."},
    ],
)
def test_an_ordinary_setting_is_no_secret(settings):
    assert secrets.found_in(settings) == set()
    assert secrets.hidden(settings) == settings


def test_a_copy_of_a_token_is_hidden_but_not_a_word_that_is_also_a_password():
    settings = {"api_key": "0123456789abcdef", "header": "Key 0123456789abcdef", "password": "test", "split": "test"}
    assert secrets.hidden(settings) == {"api_key": MARK, "header": f"Key {MARK}", "password": MARK, "split": "test"}


def test_a_files_comments_are_hidden_too():
    text = "a: {api_key: made-up-1, b: 1}\n# password: 'made up 2'\n# hub_token: your own\nc: {apikey: made-up-3}\n"
    hidden = f"a: {{api_key: {MARK}, b: 1}}\n# password: '{MARK}'\n# hub_token: your own\nc: {{apikey: {MARK}}}\n"
    assert secrets.hidden_in_file(text, secrets.found_in_file(text)) == hidden


def test_the_words_of_a_short_password_stay_readable():
    assert Masker({}, ["learning2024"]).mask("learning_rate learning2024") == "learning_rate ************"


@pytest.mark.parametrize("piece", ["a", "-", "token=", "token:'", "hf_Aaa", "://a:", "a1_"])
def test_a_long_text_is_read_quickly(piece):
    text = piece * (2**17 // len(piece))
    began = time.monotonic()
    secrets.found_in_file(text)
    secrets.hidden({"pad_token": text, "hub_token": text})
    assert time.monotonic() - began < 5
