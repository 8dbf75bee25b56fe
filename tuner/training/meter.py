"""The training figures of some updates: sums, until they are read."""

import math
import time

from tuner.curves import perplexity
from tuner.training.update import Outcome


class Meter:
    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._made: list[Outcome] = []
        self._skipped = 0
        self._tokens = 0

    def add(self, outcome: Outcome, tokens: int) -> None:
        if outcome.skipped:
            self._skipped += 1
        else:
            self._made.append(outcome)
            self._tokens += tokens

    def read(self, has_perplexity: bool) -> dict[str, float]:
        made = self._made
        # A mean over nothing is NaN.
        tokens = self._tokens or math.nan
        updates = len(made) or math.nan
        loss = sum(outcome.true for outcome in made) / tokens
        figures = {"train_loss": loss}
        if has_perplexity:
            figures["train_perplexity"] = perplexity(loss)
            figures["train_perplexity_smoothed"] = perplexity(sum(outcome.smoothed for outcome in made) / tokens)
        return figures | {
            "grad_norm": sum(outcome.norm for outcome in made) / updates,
            "clipped_share": sum(outcome.clipped for outcome in made) / updates,
            "skipped_updates": self._skipped,
            "tokens_per_second": self._tokens / (time.perf_counter() - self._began),
        }
