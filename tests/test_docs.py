"""The docs must be whole and true."""

import re

import pytest

from tests.conftest import ROOT
from tests.test_release import public_names
from tuner.space.load import load_space

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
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


def test_every_other_public_name_is_one_that_the_user_docs_show():
    manual = " ".join(page.read_text() for page in PAGES if page.stem not in ("architecture", "CONTRIBUTING"))
    names = [name for name in public_names() if name.split()[0] in ("python", "result", "template") and "(" not in name]
    shown = {name: name.split()[1] if name.startswith("python") else re.split("[ .]", name)[-1] for name in names}
    assert [name for name, word in shown.items() if not re.search(rf"\b{re.escape(word)}\b", manual)] == []


@pytest.mark.parametrize("name", ["key confirm.trials", "key seed", "lm language", "flag report --json"])
def test_a_word_in_another_place_documents_nothing(name):
    assert not is_documented(name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_docs_load_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "yaml":
            (tmp_path / "s.yaml").write_text(code)
            assert load_space(tmp_path / "s.yaml").spec.baseline
        elif language == "python":
            exec(code, names := {})
            names.get("train", dict)({"max_epochs": 2, "learning_rate": 0.1})
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
