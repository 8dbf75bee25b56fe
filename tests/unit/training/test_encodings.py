"""Damaged UTF-8 is refused with its line, and Excel's Western encoding is still read."""

import pyarrow
import pyarrow.parquet
import pytest

from tuner.errors import InputError
from tuner.files import read_text
from tuner.training.tasks.asr import manifest
from tuner.training.tasks.asr.clip import Findings
from tuner.training.tasks.lm import texts
from tuner.training.tasks.seq2seq.corpus import Columns, Reader

LINES = 20_000
TEXTS = {
    "mostly ASCII": ["a plain line"] * (LINES // 2) + ["one café"] + ["a plain line"] * (LINES // 2 - 1),
    "French": ["déjà vu à midi"] * LINES,
    "Russian": ["Привет, как дела"] * LINES,
    "Japanese": ["今日は晴れです"] * LINES,
}
DAMAGE = {"no UTF-8 byte": b"\xff", "a Western letter": b"\xe9 ", "half a character": "€".encode()[:2]}


@pytest.mark.parametrize("line", [1, LINES // 3, LINES])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("text", TEXTS)
def test_utf8_with_one_fault_is_refused_with_its_line(tmp_path, text, damage, line):
    lines = [each.encode() for each in TEXTS[text]]
    lines[line - 1] += DAMAGE[damage]
    (tmp_path / "a").write_bytes(b"\n".join(lines))
    with pytest.raises(InputError, match=f"a:{line}: not UTF-8"):
        read_text(tmp_path / "a", notes=[])


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_line_is_right_after_a_mark_and_with_any_line_end(tmp_path, encoding, ending):
    (tmp_path / "a").write_bytes(f"déjà{ending}vu{ending}".encode(encoding) + b"\xff")
    with pytest.raises(InputError, match="a:3: not UTF-8"):
        read_text(tmp_path / "a", notes=[])


@pytest.mark.parametrize(
    "text",
    [
        "only one café",
        "Viele Grüße, sagte er: „Gruß“",  # the last two bytes are a character of UTF-8
        "«\xa0Un café\xa0», déjà",  # and so are é, the space and the quote
        "£5 – “naïve”… 20°, ½ €",
    ],
)
@pytest.mark.parametrize("rows", [1, LINES])
def test_a_western_file_is_read_also_where_some_of_it_looks_like_utf8(tmp_path, text, rows):
    (tmp_path / "a").write_bytes((f"{text}\r\n" * rows).encode("cp1252"))
    assert read_text(tmp_path / "a", notes=(notes := [])) == f"{text}\n" * rows
    assert "Windows-1252" in notes[0]


@pytest.mark.parametrize(
    ("name", "header", "read"),
    [
        ("a.csv", "source,target", lambda file: Reader(Columns(), (None, None)).pairs((file,), "train", None, [])),
        ("a.csv", "audio,text", lambda file: manifest.read_clips(file, "train", manifest.Columns(), None, Findings())),
        ("a.csv", "prompt,response", lambda file: list(texts.read_examples(file, "train", texts.Columns()))),
        ("a.txt", "Running text", lambda file: list(texts.read_examples(file, "train", texts.Columns()))),
    ],
    ids=["seq2seq", "asr", "lm table", "lm text"],
)
def test_every_task_refuses_it(tmp_path, name, header, read):
    (tmp_path / name).write_bytes(f"{header}\na.wav,déjà\n".encode() + b"b.wav,caf\xe9\n")
    with pytest.raises(InputError, match=f"{name}:3: not UTF-8"):
        read(str(tmp_path / name))


def test_a_parquet_file_with_a_bad_byte_is_refused_with_its_row(tmp_path):
    cells = pyarrow.array(["déjà".encode()] * 70 + [b"caf\xe9"]).view(pyarrow.string())
    pyarrow.parquet.write_table(pyarrow.table({"text": cells}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a.parquet, row 71: not UTF-8"):
        list(texts.read_examples(str(tmp_path / "a.parquet"), "train", texts.Columns()))
