import pytest

from tuner.training import scoring


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Ọ̀rọ̀ náà, dára!", ["ọ̀rọ̀", "náà", "dára"]),
        ("O\u0323\u0300ro\u0323\u0300", ["ọ̀rọ̀"]),
        ("नमस्ते दुनिया।", ["नमस्ते", "दुनिया"]),
        ("'Don’t' stop—now", ["don't", "stop", "now"]),
    ],
)
def test_normalising_keeps_marks_and_inner_apostrophes(text, words):
    assert scoring.normalize(text).split() == words


def test_repetition_loops_are_counted():
    said = ["go the the the the the the", "a b a b a b a b a b", "no no no no no", "one one two"]
    assert scoring.score(["go", "a b", "no no no no no", "one"], said)["repetition_loops"] == 2
