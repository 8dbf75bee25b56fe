"""Plan which examples each update sees, and when to validate.

All of it follows from the seed and the step.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tuner.errors import SettingError
from tuner.training.config import TrainConfig

Indices = NDArray[np.int64]

_POOL = 20  # updates sorted together: enough to save most padding, few enough that batches still vary


class Plan:
    def __init__(self, config: TrainConfig, lengths: Indices) -> None:
        self.config = config
        self.lengths = lengths
        if config.batch_type == "tokens" and config.batch_size < lengths.max():
            raise SettingError(
                ("batch_size",), f"{config.batch_size} tokens cannot hold the longest example, of {lengths.max()}."
            )
        self._examples = np.arange(len(lengths))
        self._pass = 0
        self._updates = self._shuffled(0)
        self.per_pass = len(self._updates)
        self.per_epoch = config.validate_every or self.per_pass
        limits = [config.max_epochs * self.per_epoch, config.max_steps, (config.passes or 0) * self.per_pass]
        self.total = min(limit for limit in limits if limit)
        self.epochs = math.ceil(self.total / self.per_epoch)
        if (config.warmup_steps or 0) > self.total:
            raise SettingError(
                ("warmup_steps",),
                f"a warmup of {config.warmup_steps} is longer than the run, which has {self.total} updates "
                f"({self.epochs} epochs of {self.per_epoch}). Lower it, or use warmup_ratio.",
            )
        self.share = 1.0
        """The run's updates, as a share of the whole training's."""
        if config.pilot_share < 1:
            self._shrink(config.pilot_share)

    def _shrink(self, share: float) -> None:
        """Make this the plan of a pilot: as many passes, over about that share of the examples, in whole updates."""
        whole_pass = self.per_pass
        whole_run = self.total
        updates = max(1, round(whole_pass * share))
        self._examples = drawn(len(self.lengths), round(len(self.lengths) * updates / whole_pass))
        self._updates = self._shuffled(0)
        self.per_pass = len(self._updates)
        self.per_epoch = math.ceil(self.per_epoch * self.per_pass / whole_pass)
        self.total = math.ceil(whole_run * self.per_pass / whole_pass)
        self.epochs = math.ceil(self.total / self.per_epoch)
        self.share = self.total / whole_run

    def update(self, step: int) -> Indices:
        """Return the examples of one update, for all ranks together, shortest first."""
        number, position = divmod(step, self.per_pass)
        if number != self._pass:
            self._pass = number
            self._updates = self._shuffled(number)
        return self._updates[position]

    def _shuffled(self, number: int) -> list[Indices]:
        # Updates are cut first and batches from them, so N accumulated batches are one batch of N times the size.
        size = self.config.batch_size * self.config.accumulate
        random = np.random.default_rng([self.config.seed, number])
        order = random.permutation(self._examples)
        updates: list[Indices] = []
        if self.config.batch_type == "sentences":
            for start in range(0, len(order), size * _POOL):
                updates += by_length(order[start : start + size * _POOL], self.lengths, size)
        else:  # sorted as a whole, so that every pass has the same number of updates
            updates = by_padded_size(by_length(order, self.lengths, len(order))[0], self.lengths, size)
        return [updates[index] for index in random.permutation(len(updates))]


def drawn(available: int, wanted: int) -> Indices:
    """Draw examples at random for a pilot. Every pilot gets the same ones, whatever its seed."""
    return np.random.default_rng(0).permutation(available)[:wanted]


def by_length(indices: Indices, lengths: Indices, size: int) -> list[Indices]:
    """Split the examples into batches of similar length. The last batch may be smaller."""
    ordered = indices[np.argsort(lengths[indices], kind="stable")]
    return [ordered[start : start + size] for start in range(0, len(ordered), size)]


def by_padded_size(ordered: Indices, lengths: Indices, most: int) -> list[Indices]:
    """Split examples that are in order of length into batches of at most so many tokens, padding included.

    An example that is longer than that gets a batch of its own.
    """
    starts = [0]
    for index, length in enumerate(lengths[ordered].tolist()):
        padded_tokens = (index - starts[-1] + 1) * length  # the newest example is the longest
        if padded_tokens > most and index > starts[-1]:
            starts.append(index)
    return np.split(ordered, starts[1:])
