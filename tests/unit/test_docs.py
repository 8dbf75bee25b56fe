"""The docs must be whole and true."""

import re

import pytest

from tests.helpers.names import public_names
from tests.helpers.searches import ROOT
from tuner.space.load import load_space

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_every_other_public_name_is_one_that_the_user_docs_show():
    manual = " ".join(page.read_text() for page in PAGES if page.stem not in ("architecture", "CONTRIBUTING"))
    names = [name for name in public_names() if name.split()[0] in ("python", "result", "template") and "(" not in name]
    shown = {name: name.split()[1] if name.startswith("python") else re.split("[ .]", name)[-1] for name in names}
    assert [name for name, word in shown.items() if not re.search(rf"\b{re.escape(word)}\b", manual)] == []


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
