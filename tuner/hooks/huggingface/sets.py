"""Tell a Trainer's dev set from its training set, and from any other that the program evaluates on."""

from __future__ import annotations

import random
import sys
from collections.abc import Mapping
from typing import Any

from ... import session
from .. import digests

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 1000  # rows


class DevSets:
    """The sets whose scores count: the Trainer's own `eval_dataset`, or if it has none, the first that is evaluated."""

    def __init__(self, trainer: Any, is_taken_from_training: bool = False) -> None:
        self.is_taken_from_training = is_taken_from_training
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

    def hold_out(self) -> bool:
        """Replace the dev set by rows that are taken out of the training set, if that can be split."""
        trainer = self._trainer
        rows = self.found["train"]["rows"] or 0
        if rows < 2 or not hasattr(trainer.train_dataset, "__getitem__"):
            return False
        count = min(_MOST_HELD_OUT, max(1, round(rows * _HELD_OUT_SHARE)))
        held_out = set(random.Random(0).sample(range(rows), count))
        dev = rows_of(trainer.train_dataset, sorted(held_out))
        trainer.eval_dataset = dict.fromkeys(self._own, dev) if isinstance(trainer.eval_dataset, Mapping) else dev
        trainer.train_dataset = rows_of(trainer.train_dataset, [row for row in range(rows) if row not in held_out])
        session.note(
            "held out",
            f"The program evaluates on its training data, which would reward learning it by heart. So trials hold out "
            f"{count:,} of its {rows:,} rows, and are compared on those.",
        )
        return True


def _by_name(datasets: Any) -> dict[str, Any]:
    if isinstance(datasets, Mapping):
        return dict(datasets)
    return {} if datasets is None else {"": datasets}


def rows_of(dataset: Any, places: list[int]) -> Any:
    if hasattr(dataset, "select"):
        return dataset.select(places, keep_in_memory=True)
    return sys.modules["torch"].utils.data.Subset(dataset, places)
