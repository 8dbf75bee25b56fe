"""Secrets are masked however they are printed."""

import json
import pprint
import textwrap
import urllib.parse

import pytest

from tests.helpers.searches import space_of, write_project
from tests.helpers.spaces import SECRETS
from tuner.checkpoints.store import Store
from tuner.masking import Masker
from tuner.runtime.job import Job
from tuner.runtime.worker.trainable import TrialLog
from tuner.space.load import load_space

WAYS = {
    "stripped": str.strip,
    "repr": repr,
    "bytes": lambda value: repr(value.encode()),
    "repr of a repr": lambda value: repr(repr(value)),
    "json": json.dumps,
    "json with escaped slashes": lambda value: json.dumps(value).replace("/", "\\/"),
    "url": urllib.parse.quote_plus,
    "wrapped": lambda value: "\n".join(textwrap.wrap(value, 7)),
    "in a box": lambda value: "│ " + " │\n│ ".join(textwrap.wrap(value, 11)),
    "pprint": lambda value: pprint.pformat(value, width=20),
    "cut short": lambda value: f"{value[:12]}...",
    "its end": lambda value: f"...{value[-24:]}",
}


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize("way", WAYS)
def test_a_secret_is_masked_however_it_is_printed(name, way):
    text = f"before {WAYS[way](SECRETS[name])} after".encode()
    masked = Masker(SECRETS).mask(text)
    assert b"FAKE" not in masked
    assert len(masked) == len(text)
    assert masked.startswith(b"before ")
    assert masked.endswith(b" after")


def test_the_first_few_letters_of_a_token_are_masked():
    assert "FAKE" not in Masker(SECRETS).mask("using hf_FAKE...")


def test_a_short_password_is_masked_and_a_short_switch_is_not():
    assert Masker({"DB_PASSWORD": "s3cr!", "DEBUG": "true"}).mask("s3cr! true") == "***** true"


def test_a_token_that_env_does_not_list_is_masked(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_inherited123")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    assert Masker({}).mask("hf_inherited123 false") == "*************** false"


def test_a_secret_that_is_written_in_two_parts_is_masked_whole(tmp_path):
    log = TrialLog(tmp_path / "log", Masker(SECRETS))
    for part in ("a hf_FAKEtoken1234567890", "FAKE b"):
        with log.path.open("a") as file:
            file.write(part)
        assert b"FAKE" not in log.new_output()
    assert log.path.read_text().replace("*", "") == "a  b"


def test_an_error_on_import_shows_no_secret(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRETS["MY_TOKEN"])
    error = cli("run", write_project(tmp_path, "int(os.environ['MY_TOKEN'])"), "--verbose")[2]
    assert "invalid literal" in error
    assert "FAKE" not in error


def test_the_words_of_an_ordinary_value_stay_readable():
    masker = Masker({"WANDB_PROJECT": "learning-rate-sweep", "DATA": "/data/validation"})
    assert masker.mask("learning_rate=0.1 validation") == "learning_rate=0.1 validation"


def test_a_token_that_is_written_into_a_script_is_masked(tmp_path):
    token = "hf_" + "aB3" * 11
    (tmp_path / "train.py").write_text(f'login("{token}")\nmake(hub_token=arguments.hub_token)')
    spec = load_space(space_of(train=None, command="python train.py")).spec
    masker = Job(spec, tmp_path, tmp_path, Store(str(tmp_path))).masker
    assert token not in masker.mask(f'  login("{token}")')
    assert masker.mask("arguments.hub_token)") == "arguments.hub_token)"
