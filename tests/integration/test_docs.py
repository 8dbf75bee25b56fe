"""The docs must be whole and true."""

import re

import pytest

from tests.helpers.names import public_names
from tests.helpers.searches import ROOT

REFERENCE = {
    "key": ["space-file", "programs"],
    "seq2seq": ["tasks", "data", "translation"],
    "asr": ["tasks", "data", "speech"],
    "lm": ["tasks", "data", "language-models"],
}


def text_of(page):
    return (ROOT / f"docs/{page}.md").read_text()


def keys_in_tables(text):
    """The keys that have a row. A heading cell "Under `a`" puts its table's keys inside a."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
        heading, _, *rows = (row.split("|")[1] for row in table.splitlines())
        if not heading.startswith((" Key", " Under `")):
            continue
        for prefix in [f"{outer}." for outer in re.findall(r"`([\w.]+)`", heading)] or [""]:
            yield from (prefix + key for row in rows for key in re.findall(r"`([\w.]+)`", row))


def is_documented(name):
    kind, *rest = name.split()
    if kind == "flag":
        command, flag = rest
        word = re.escape(flag) if flag.startswith("-") else flag.upper()
        return bool(re.search(rf"(?m)^\|.*`tuner {command} [^`]*{word}[] `]", text_of("space-file")))
    keys = [key for page in REFERENCE[kind] for key in keys_in_tables(text_of(page))]
    return any(f"{key}.".startswith(f"{rest[0]}.") for key in keys)


def test_every_key_and_flag_has_a_row_on_its_own_page():
    names = [name for name in public_names() if name.split()[0] in ("flag", *REFERENCE)]
    assert [name for name in names if not is_documented(name)] == []


@pytest.mark.parametrize("name", ["key confirm.trials", "key seed", "lm language", "flag report --json"])
def test_a_word_in_another_place_documents_nothing(name):
    assert not is_documented(name)
