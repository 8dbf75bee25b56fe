"""Pretrained encoder-decoders, and the tables that parallel text comes in."""

import pytest

from tests.helpers.training import read_pairs


@pytest.mark.parametrize(
    ("first", "is_skipped", "note"),
    [
        ("english\tswahili", True, "taken for a header"),
        ("en\tsw", True, "taken for a header"),
        ("eng_Latn\tswh_Latn", True, "taken for a header"),
        ("English sentence\tSwahili translation", True, "taken for a header"),
        ("english\tgriko", False, "looks like a header"),
        ("I speak English\tNinasema Kiingereza", False, None),
        ("cat\tpaka", False, None),
    ],
)
def test_a_header_of_languages_is_no_pair(tmp_path, first, is_skipped, note):
    (tmp_path / "p.tsv").write_text(f"{first}\nthank you\tasante\nwater\tmaji\n")
    notes = []
    assert len(read_pairs((str(tmp_path / "p.tsv"),), notes)) == (2 if is_skipped else 3)
    assert [note in said for said in notes] == ([True] if note else [])


def test_such_a_header_may_have_a_title_and_more_columns(tmp_path):
    (tmp_path / "p.csv").write_text("My pairs,,,\nid,English,Swahili,checked\n1,thank you,asante,yes\n")
    assert read_pairs((str(tmp_path / "p.csv"),)) == [("thank you", "asante")]


def test_in_a_list_of_words_two_letters_are_a_word(tmp_path):
    (tmp_path / "p.tsv").write_text("it\tes\nwater\tWasser\n")
    assert read_pairs((str(tmp_path / "p.tsv"),))[0] == ("it", "es")
