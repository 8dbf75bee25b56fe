"""Scores in scripts that are written without spaces."""

import pytest
import sacrebleu

from tuner.training import scoring, scripts, tasks

CHINESE = ["我今天喜欢红色的苹果。", "我们今天想要绿茶。"]
JAPANESE = ["あしたは駅で友だちに会います", "今日は晴れです"]
THAI = ["วันนี้อากาศดีมากเลยนะครับ พรุ่งนี้ฝนอาจจะตก"]


def cer(reference, hypothesis):
    return scoring.score([scoring.normalize(reference)], [scoring.normalize(hypothesis)], ["cer"])["cer"]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("今日は、晴れです。", "今日は晴れです", 0),
        ("今日は晴れです", "今日は、 晴れです！", 0),
        ("我 喜欢 iPhone，很好", "我喜欢iphone很好", 0),
        ("今日は、晴れです。", "今日は雨れです", 100 / 7),
        ("ab cd", "abcd", 20),
        ("ọ̀ rọ̀", "ọ̀rọ̀", 100 / 6),
        ("안녕 하세요", "안녕하세요", 100 / 6),
    ],
)
def test_a_space_is_a_character_only_where_the_script_has_them(reference, hypothesis, expected):
    assert cer(reference, hypothesis) == pytest.approx(expected)


def test_in_text_that_is_cut_into_words_a_comma_still_parts_them():
    assert scoring.normalize("今天 天气，很 好") == "今天 天气 很 好"
    assert scoring.normalize("今日は、晴れです。") == "今日は晴れです"


@pytest.mark.parametrize(
    ("references", "name"),
    [
        (CHINESE, "zh"),
        (["我用 Python 写程序"], "zh"),
        (JAPANESE, "ja-mecab"),
        (THAI, "char"),
        (["오늘 날씨가 좋다"], "ko-mecab"),
        (["The word 猫 means cat in Chinese."], "13a"),
        (["Сегодня хорошая погода"], "13a"),
    ],
)
def test_the_bleu_tokenizer_follows_the_script(references, name):
    assert scripts.best_bleu_tokenizer(references) == name


def test_bleu_of_chinese_is_sacrebleus_with_its_chinese_tokenizer():
    said = ["我今天喜欢红色的苹果。", "我们今天喜欢绿茶。"]
    expected = sacrebleu.corpus_bleu(said, [CHINESE], tokenize="zh").score
    assert scoring.score(CHINESE, said, ["bleu"])["bleu"] == expected > 70
    assert scoring.score(CHINESE, said, ["bleu"], "13a")["bleu"] == 0
    assert scoring.score(JAPANESE, JAPANESE, ["bleu"])["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("targets", "metric", "words"),
    [
        (JAPANESE, "wer", "metric: cer"),
        (THAI, "wer", "metric: cer"),
        (CHINESE, "bleu", "zh tokenizer"),
        (JAPANESE, "cer", None),
        (["我 今天 喜欢 苹果", "我们 想要 绿茶"], "wer", None),
        (["yes", "no"], "wer", None),
    ],
)
def test_a_metric_that_the_script_bears_on_gets_a_note(tmp_path, targets, metric, words):
    (tmp_path / "p.tsv").write_text("".join(f"a b\t{target}\n" for target in targets))
    data = dict.fromkeys(("train", "dev"), str(tmp_path / "p.tsv"))
    config = tasks.parse({"task": "seq2seq", "max_epochs": 1, "metric": metric, "data": data})
    assert [words in note for note in tasks.prepare(config, thorough=True).notes] == ([True] if words else [])
