"""Tables are read as spreadsheets save them."""

import datetime

import pyarrow
import pyarrow.parquet
import pytest

from tuner.errors import InputError
from tuner.training.tasks.asr import manifest
from tuner.training.tasks.asr.clip import Findings
from tuner.training.tasks.lm import texts
from tuner.training.tasks.seq2seq.corpus import Columns, Reader


@pytest.mark.parametrize(
    ("name", "content", "targets", "note"),
    [
        ("p.csv", "source,target\r\nAt noon,À midi\r\n".encode("cp1252"), ["À midi"], "Windows-1252, as in 'À'"),
        ("p.tsv", ("a\tb\n" * 60_000 + "c\tdéjà\n").encode("cp1252"), ["b", "déjà"], "as in 'déjà'"),
        ("p.tsv", b'"So, go."\t"Alors, va."\nNo\tNon\nYes\tOui\n', ["Non", "Oui"], "a spreadsheet's, and left out"),
        ("p.tsv", b'No\tNon\nYes\tOui\n"So, go."\t"Alors, va."\n', ["Oui", "Alors, va."], "a spreadsheet's"),
        ("p.tsv", b'No, no\tNon\nYes\tOui\n"So, go."\t"Alors, va."\n', ["Oui", '"Alors, va."'], "kept as text"),
        ("p.tsv", b'No\tNon\nGo\t"Va\nvite"\n', ["Non", "Va vite"], ""),
        ("p.tsv", b'"Go\t"Va\nnow"\tvite"\n', ['"Va', 'vite"'], ""),
        (
            "p.csv",
            b"source,target,words\nNo,Non,1\nGo,Va,1\nTotal,,2\n",
            ["Non", "Va"],
            "p.csv:4 is taken for a row of totals",
        ),
        ("p.csv", b"source,target\nNo,Non\nTotal,Somme\n", ["Non", "Somme"], ""),
        ("p.csv", b"input,output\nall,SELECT *;\none,SELECT 1;\n", ["SELECT *;", "SELECT 1;"], ""),
        ("p.csv", b"target_text,source_text\nNon,No\nVa,Go\n", ["Non", "Va"], "the source is source_text"),
    ],
    ids=range(11),
)
def test_parallel_text(tmp_path, name, content, targets, note):
    (tmp_path / name).write_bytes(content)
    pairs = Reader(Columns(), (None, None)).pairs((str(tmp_path / name),), "train", None, notes := [])
    assert [pair.target for pair in pairs[-2:]] == targets
    assert note in "".join(notes)
    assert bool(notes) == bool(note)


@pytest.mark.parametrize("header", ["english_sentence,german_sentence", "eng,deu", "English,Text"])
def test_the_languages_say_which_column_is_the_source(tmp_path, header):
    (tmp_path / "p.csv").write_text(f"{header}\nGood night,Gute Nacht\n")
    (pair,) = Reader(Columns(), ("deu_Latn", "eng_Latn")).pairs((str(tmp_path / "p.csv"),), "train", None, [])
    assert (pair.source, pair.target) == ("Gute Nacht", "Good night")


def clips_of(folder, text):
    (folder / "wavs").mkdir()
    (folder / "wavs/a.wav").touch()
    (folder / "metadata.csv").write_text(text)
    return manifest.read_clips(str(folder), "train", manifest.Columns(), None, Findings())


@pytest.mark.parametrize(
    "row",
    [
        'wavs/a.wav|"Good night, he said',
        'a|"Good night, he sd|"Good night, he said',
        'wavs/a.wav|anna|"Good night, he said',
        'wavs/a.wav|"Good night, he said|12',
        '"Good night, he said\twavs/a.wav',
        'wavs/a.wav,"""Good night, he said"',
    ],
)
def test_a_manifest_without_a_header(tmp_path, row):
    (clip,) = clips_of(tmp_path, f"{row}\n")
    assert (clip.path, clip.text) == (tmp_path / "wavs/a.wav", '"Good night, he said')


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("wavs/a.wav|good night|gute Nacht\n", "several columns could be the transcript"),
        ("wavs/a.wav,good\nwavs/a.wav,so, go\n", "metadata.csv:2: has 3 cells"),
        ("audio,start,end,text\nwavs/a.wav,0,2,good\nwavs/a.wav,2,4,night\n", "`offset` and `duration`"),
    ],
)
def test_a_manifest_that_can_be_read_in_two_ways_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        clips_of(tmp_path, text)


def texts_of(path):
    examples = texts.read_examples(str(path), "train", texts.Columns())
    return [one.body if isinstance(one, texts.Text) else f"{one.prompt}|{one.response}" for one in examples]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", b'text\r\n"Hi, you\nHello"\r\nBye\r\n', ["Hi, you\nHello", "Bye"]),
        ("t.csv", b'text\n"Hi," she said\n', ['"Hi," she said']),
        ("t.csv", b'"Topic, area",prompt,response,author\nsea,Tide?,Now.,Ann\n', ["Tide?|Now."]),
        ("t.csv", b"prompt,completion\nThe sky is, blue.\n", ["The sky is| blue."]),
        ("t.csv", b'prompt, response\nWhy?, "So, then."\n', ["Why?|So, then."]),
        ("t.csv", b"My corpus,\n,\nid,text\n1,Hello\n", ["Hello"]),
        ("t.txt", "prompt\tresponse\r\nTide?\tNow.\r\n".encode("utf-16"), ["Tide?|Now."]),
        ("t.txt", b"\tOnce\ntext\n", ["\tOnce\ntext\n"]),
        ("t.txt", b"[10:02]\tAnn: hi\n", ["[10:02]\tAnn: hi\n"]),
        ("t.csv", b"id,text\n1," + b"word " * 40_000 + b"\n", ["word " * 40_000]),
    ],
    ids=range(10),
)
def test_text_for_a_language_model(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert texts_of(tmp_path / name) == expected


def test_a_table_of_unknown_columns_is_not_trained_on_as_running_text(tmp_path):
    (tmp_path / "t.csv").write_text('question,answer\nTide?,"Now, go."\n')
    with pytest.raises(InputError, match=r"Name your columns in data\.columns"):
        texts_of(tmp_path / "t.csv")


def test_a_system_prompt_that_a_pair_has_no_place_for_is_refused_with_the_way_to_use_it(tmp_path):
    (tmp_path / "t.csv").write_text("q,a,persona\nTide?,Now.,A sailor\n")
    path = str(tmp_path / "t.csv")
    (fault,) = texts.read_examples(path, "train", texts.Columns(prompt="q", response="a", system="persona"))
    assert "name the prompt as data.columns.instruction" in fault.message
    (chat,) = texts.read_examples(path, "train", texts.Columns(instruction="q", response="a", system="persona"))
    assert [turn["content"] for turn in chat.turns] == ["A sailor", "Tide?", "Now."]


def test_a_date_that_arrow_has_made_of_text_is_that_text_again(tmp_path):
    table = pyarrow.table({"prompt": ["When?"], "completion": [datetime.datetime(2024, 5, 1)]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert texts_of(tmp_path / "t.parquet") == ["When?|2024-05-01"]


def test_half_of_an_emoji_is_refused_with_its_row(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"text": "\\ud83d\\ude00"}\n{"text": "cut \\ud83d"}\n')
    with pytest.raises(InputError, match=r"t.jsonl:2: has half of a character"):
        texts_of(tmp_path / "t.jsonl")
