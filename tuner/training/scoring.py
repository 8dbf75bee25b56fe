"""Compute WER, CER, BLEU and chrF over a whole set, and normalise transcripts."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import jiwer
import regex

from tuner.errors import SettingError
from tuner.training import scripts
from tuner.training.config import TrainConfig

_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ", "'"))
_MARK = r"[\p{P}\p{S}]"  # punctuation and symbols
_MARKS_IN_UNSPACED_TEXT = regex.compile(rf"(?<={scripts.UNSPACED}){_MARK}+|{_MARK}+(?={scripts.UNSPACED})")
_INSTALL_MECAB = 'pip install "sacrebleu[ja,ko]"'
_LOOP = re.compile(r"(.{1,60}?)\1{4,}")


def normalize(text: str) -> str:
    """Return the text in one Unicode form and lower case, without punctuation.

    Combining marks stay, and so do apostrophes inside words.
    """
    lowered = unicodedata.normalize("NFKC", text).replace("İ", "i").lower()
    text = unicodedata.normalize("NFC", lowered).translate(_APOSTROPHES)
    if len(text.split()) == 1:  # elsewhere they leave a space, as they may part two words
        text = _MARKS_IN_UNSPACED_TEXT.sub("", text)
    kept = []
    for character in text:
        category = unicodedata.category(character)
        if category[0] in "PS" and character != "'":  # punctuation and symbols
            kept.append(" ")
        elif category != "Cf" or character == "\u200b":  # joiners and direction marks are invisible
            kept.append(character.replace("\u200b", " "))
    words = [word.strip("'") for word in "".join(kept).split()]
    return " ".join(word for word in words if word)


def is_loop(hypothesis: str, reference: str) -> bool:
    """Whether the hypothesis has a loop that the reference lacks: 5 or more repeats, over 10 characters or more."""
    repeats = (match[0].strip() for match in _LOOP.finditer(hypothesis + " "))
    return any(len(repeat) >= 9 and repeat not in reference for repeat in repeats)


def score(
    references: Sequence[str], hypotheses: Sequence[str], extra: Collection[str] = (), bleu_tokenizer: str | None = None
) -> dict[str, float]:
    """Return WER in percent with its parts, and the `extra` metrics. Errors and words are summed, then divided once."""
    references = [" ".join(text.split()) for text in references]
    hypotheses = [" ".join(text.split()) for text in hypotheses]
    words = jiwer.process_words(references, hypotheses)
    scores = {
        "wer": 100 * words.wer,
        "substitutions": words.substitutions,
        "deletions": words.deletions,
        "insertions": words.insertions,
        "repetition_loops": sum(map(is_loop, hypotheses, references)),
    }
    if "cer" in extra:
        spelt_references = list(map(scripts.without_optional_spaces, references))
        spelt_hypotheses = list(map(scripts.without_optional_spaces, hypotheses))
        scores["cer"] = 100 * jiwer.process_characters(spelt_references, spelt_hypotheses).cer
    if "bleu" in extra or "chrf" in extra:
        import sacrebleu

        if "bleu" in extra:
            bleu = sacrebleu.BLEU(force=True, tokenize=bleu_tokenizer or scripts.bleu_tokenizer(references))
            scores["bleu"] = bleu.corpus_score(hypotheses, [references]).score
        if "chrf" in extra:
            scores["chrf"] = sacrebleu.CHRF().corpus_score(hypotheses, [references]).score
    return scores


def notes(config: TrainConfig, references: Sequence[str]) -> list[str]:
    """Return notes on what the dev set's writing system means for the metrics."""
    if config.bleu_tokenizer and not scripts.is_installed(config.bleu_tokenizer):
        raise SettingError(("bleu_tokenizer",), f"{config.bleu_tokenizer} needs MeCab. Run: {_INSTALL_MECAB}")
    found = []
    if config.metric == "wer" and scripts.lacks_spaces(references):
        found.append(
            "The dev text has no spaces between its words, so in WER one wrong character makes a whole phrase wrong. "
            "Use `metric: cer`."
        )
    if "bleu" in config.text_metrics and not config.bleu_tokenizer:
        best = scripts.best_bleu_tokenizer(references)
        used = scripts.bleu_tokenizer(references)
        if used != best:
            found.append(f"BLEU uses sacreBLEU's {used} tokenizer. For the usual {best}, run: {_INSTALL_MECAB}")
        elif used != "13a":
            found.append(f"BLEU uses sacreBLEU's {used} tokenizer, for the script of the dev text.")
    return found
