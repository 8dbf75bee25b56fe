"""Find hypotheses that have fallen into a loop, so that decoding can stop them and a few cannot decide a score.

The saved model has no such guard: faster-whisper has its own, and transformers' `generate` has none. An unguarded score
lets a loop run to `max_output_length`, so a decoder that allows more tokens scores worse still.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.training.batch import padded

Tokens = Sequence[int] | np.ndarray

_REPEATS = 3
_LEAST_TOKENS = 12
_LONGEST_PHRASE = 32  # tokens
_STEPS_BETWEEN_CHECKS = 4
_SHARE_DISCARDED = 0.05
_PADDING = -1


class Hypothesis(NamedTuple):
    text: str
    is_loop: bool = False


def texts_to_score(hypotheses: Sequence[Hypothesis]) -> list[str]:
    """Return the texts of a whole set, with its longest loops discarded.

    A few loops are chance, and as empty texts they cost their own examples and no more. Many are the model's fault.
    Those keep their repeats, or a model that always loops would beat one with more errors than there are words.
    """
    loops = [index for index, hypothesis in enumerate(hypotheses) if hypothesis.is_loop]
    loops.sort(key=lambda index: len(hypotheses[index].text), reverse=True)
    discarded = set(loops[: math.ceil(_SHARE_DISCARDED * len(hypotheses))])
    return ["" if index in discarded else hypothesis.text for index, hypothesis in enumerate(hypotheses)]


class LoopGuard:
    """A loop is a phrase that comes at least three times in a row, over at least 12 tokens.

    It must also be twice as long as any such repetition in the references, so a right answer is never taken for one.
    """

    def __init__(self, references: Iterable[Tokens], enabled: bool = True) -> None:
        self.enabled = enabled
        in_one_row = np.concatenate([[*tokens, _PADDING] for tokens in references])[None]
        self._least_tokens = max(_LEAST_TOKENS, 2 * int(_longest_repetitions(in_one_row)[0]))

    def is_due(self, length: int) -> bool:
        """Whether to check hypotheses of this length. Checking at every step would slow decoding down."""
        return self.enabled and length >= self._least_tokens and length % _STEPS_BETWEEN_CHECKS == 0

    def are_looping(self, hypotheses: Sequence[Tokens], ends: Collection[int] = ()) -> list[bool]:
        """Return whether each hypothesis holds a loop. What follows the first of `ends` is padding."""
        if not self.enabled:
            return [False] * len(hypotheses)
        table = padded(hypotheses, _PADDING).numpy()
        table[np.isin(table, list(ends)).cumsum(1) > 0] = _PADDING
        return (_longest_repetitions(table) >= self._least_tokens).tolist()


def _longest_repetitions(rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each row of tokens, the length of its longest stretch that is one phrase again and again."""
    longest = np.zeros(len(rows), np.int64)
    for period in range(1, min(_LONGEST_PHRASE, rows.shape[1] // _REPEATS) + 1):
        repeats = (rows[:, period:] == rows[:, :-period]) & (rows[:, period:] != _PADDING)
        so_far = repeats.cumsum(1)
        at_last_break = np.maximum.accumulate(np.where(repeats, 0, so_far), axis=1)
        stretch = (so_far - at_last_break).max(1) + period
        longest = np.maximum(longest, np.where(stretch >= _REPEATS * period, stretch, 0))
    return longest


NO_GUARD = LoopGuard([[]], enabled=False)
