"""Express a metric as sums over examples, and bootstrap a confidence interval for the gap between two models."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jiwer
import numpy as np
from numpy.typing import NDArray

from tuner.curves import perplexity
from tuner.training import scripts

_DRAWS = 2000
_TAILS = (2.5, 97.5)  # percent


class ByExample(NamedTuple):
    counts: NDArray[np.float64]
    """The terms that the metric sums, with shape [examples, terms]."""
    of_sums: Callable[[NDArray[np.float64]], float]

    @property
    def score(self) -> float:
        return self.of_sums(self.counts.sum(0))


def of_losses(metric: str, losses: Sequence[float], tokens: Sequence[int]) -> ByExample:
    def of_sums(sums: NDArray[np.float64]) -> float:
        mean = float(sums[0] / max(1, sums[1]))
        return perplexity(mean) if metric == "perplexity" else mean

    return ByExample(np.column_stack([losses, tokens]), of_sums)


def of_texts(metric: str, references: list[str], hypotheses: list[str], bleu_tokenizer: str | None) -> ByExample:
    """Return the counts of a text metric for each example. Their score equals that of `scoring.score`."""
    references = [" ".join(text.split()) for text in references]
    hypotheses = [" ".join(text.split()) for text in hypotheses]
    if metric in ("wer", "cer"):
        counts = [_errors_and_length(metric, *pair) for pair in zip(references, hypotheses, strict=True)]
        return ByExample(np.array(counts, dtype=float), lambda sums: float(100 * sums[0] / max(1, sums[1])))
    import sacrebleu

    tokenizer = bleu_tokenizer or scripts.bleu_tokenizer(references)
    scorer = sacrebleu.BLEU(force=True, tokenize=tokenizer) if metric == "bleu" else sacrebleu.CHRF()
    # sacreBLEU has no public way to an example's counts. Its own significance tests use these two.
    statistics = scorer._extract_corpus_statistics(hypotheses, [references])
    return ByExample(
        np.array(statistics, dtype=float),
        lambda sums: scorer._compute_score_from_stats(sums.astype(int).tolist()).score,
    )


def _errors_and_length(metric: str, reference: str, hypothesis: str) -> tuple[int, int]:
    found: jiwer.WordOutput | jiwer.CharacterOutput
    if metric == "wer":
        found = jiwer.process_words(reference, hypothesis)
    else:
        spelt_reference = scripts.without_optional_spaces(reference)
        found = jiwer.process_characters(spelt_reference, scripts.without_optional_spaces(hypothesis))
    wrong = found.substitutions + found.deletions
    return wrong + found.insertions, wrong + found.hits


def interval_of_gap(first: ByExample, second: ByExample) -> tuple[float, float]:
    """Return a 95% paired bootstrap interval for the first score minus the second."""
    examples = len(first.counts)
    random = np.random.default_rng(0)
    gaps = []
    for _ in range(_DRAWS):
        times_drawn = np.bincount(random.integers(examples, size=examples), minlength=examples)
        gaps.append(first.of_sums(times_drawn @ first.counts) - second.of_sums(times_drawn @ second.counts))
    low, high = np.percentile(gaps, _TAILS)
    return float(low), float(high)
