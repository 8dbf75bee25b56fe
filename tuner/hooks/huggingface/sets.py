"""Tell a Trainer's dev set from its training set, and from any other that the program evaluates on."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Mapping
from typing import Any

from ... import session
from .. import digests, holding_out, pilot


class DevSets:
    """The sets whose scores count: the Trainer's own `eval_dataset`, or if it has none, the first that is evaluated."""

    def __init__(self, trainer: Any, taken_from_training: int = 0) -> None:
        self.taken_from_training = taken_from_training
        """The rows that `hold_out` has made the dev set."""
        self._trainer = trainer
        self._own = _by_name(trainer.eval_dataset)
        self._found: dict[str, Any] | None = None
        self._has_news = False

    @property
    def found(self) -> dict[str, Any]:
        """The fingerprints, and the names of the sets that are training data."""
        if self._found is None:
            self._found = digests.of_data(self._trainer.train_dataset, self._own)
        return self._found

    @property
    def fingerprints(self) -> dict[str, Any]:
        return {name: one for name, one in self.found["dev"].items() if name not in self.found["seen"]}

    @property
    def held_out(self) -> dict[str, Any]:
        return {name: self._own[name] for name in self.fingerprints}

    @property
    def are_training_data(self) -> bool:
        return bool(self._own) and not self.fingerprints

    def counts(self, dataset: Any) -> bool:
        """Whether the scores of `Trainer.evaluate(dataset)` are a dev set's."""
        if isinstance(dataset, Mapping):  # each is then evaluated by itself
            self._adopt(dataset)
            return True
        if dataset is None or isinstance(dataset, str):
            return len(self._own) < 2 or dataset not in self.found["seen"]
        self._adopt(dataset)
        return any(dataset is dev for name, dev in self._own.items() if name not in self.found["seen"])

    def _adopt(self, datasets: Any) -> None:
        if self._trainer.eval_dataset is None and not self.fingerprints:
            self._own = _by_name(datasets)
            self._found = None
            self._has_news = bool(self.fingerprints)

    def take_news(self) -> bool:
        """Whether a dev set has become known since the last call."""
        has_news, self._has_news = self._has_news, False
        return has_news

    def hold_out(self) -> int:
        """Make the dev set of rows that are taken out of the training set. Return how many, or 0 if none can be."""
        trainer, args = self._trainer, self._trainer.args
        parts = holding_out.split(trainer.train_dataset, has_dev_set=bool(self._own))
        if parts is None:
            return 0
        if not self._own:  # nobody has seen that its dev batch fits
            args.per_device_eval_batch_size = min(args.per_device_eval_batch_size, args.per_device_train_batch_size)
        trainer.train_dataset, dev = parts
        trainer.eval_dataset = dict.fromkeys(self._own, dev) if isinstance(trainer.eval_dataset, Mapping) else dev
        return len(dev)


def fit_dev_batch(trainer: Any) -> None:
    """Give a trainer that generates in groups, as GRPO does, a dev batch of whole groups."""
    args = trainer.args
    group = getattr(trainer, "num_generations_eval", None) or getattr(trainer, "num_generations", None) or 1
    rows = group // math.gcd(group, args.world_size)
    args.per_device_eval_batch_size = rows * max(1, args.per_device_eval_batch_size // rows)


def scores_on(trainer: Any, dev: Any) -> dict[str, float]:
    """Evaluate on other rows as on the Trainer's own. TRL would prepare a set again that `evaluate` is given."""
    own, trainer.eval_dataset = trainer.eval_dataset, dev
    try:
        return session.numbers_in(trainer.evaluate())
    finally:
        trainer.eval_dataset = own


def _by_name(datasets: Any) -> dict[str, Any]:
    if isinstance(datasets, Mapping):
        return dict(datasets)
    return {} if datasets is None else {"": datasets}


def some_rows(data: Any, wanted: int) -> Any:
    """Return rows that are drawn at random, or the first rows of a stream."""
    stream: Any = sys.modules["torch"].utils.data.IterableDataset
    rows = digests.length_of(data)
    if rows and not isinstance(data, stream):
        return holding_out.rows_of(data, pilot.drawn(rows, wanted))
    if hasattr(data, "take"):
        return data.take(wanted)

    class FirstRows(stream):
        def __iter__(self) -> Any:
            return itertools.islice(data, wanted)

    if rows:
        FirstRows.__len__ = lambda self: min(rows, wanted)
    return FirstRows()
