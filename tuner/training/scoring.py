"""WER, CER, BLEU and chrF of a whole set, and the text normalisation of speech."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import jiwer

_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ", "'"))
_LOOP = re.compile(r"(.{1,60}?)\1{4,}")


def normalize(text: str) -> str:
    """One Unicode form, lower case, no punctuation. Combining marks stay, and so do apostrophes inside words."""
    lowered = unicodedata.normalize("NFKC", text).replace("İ", "i").lower()
    text = unicodedata.normalize("NFC", lowered).translate(_APOSTROPHES)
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
    """Something said five times or more in a row, for 10 characters or more, that the reference lacks."""
    repeats = (match[0].strip() for match in _LOOP.finditer(hypothesis + " "))
    return any(len(repeat) >= 9 and repeat not in reference for repeat in repeats)


def score(references: Sequence[str], hypotheses: Sequence[str], extra: Collection[str] = ()) -> dict[str, float]:
    """WER in percent with its parts, and the `extra` metrics. Errors and words are summed, then divided once."""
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
        scores["cer"] = 100 * jiwer.process_characters(references, hypotheses).cer
    if "bleu" in extra or "chrf" in extra:
        import sacrebleu

        if "bleu" in extra:
            scores["bleu"] = sacrebleu.BLEU(force=True).corpus_score(hypotheses, [references]).score
        if "chrf" in extra:
            scores["chrf"] = sacrebleu.CHRF().corpus_score(hypotheses, [references]).score
    return scores
