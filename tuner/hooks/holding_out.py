"""Take a dev set out of the training data of a program that has none, the same in every trial."""

from __future__ import annotations

import itertools
import random
import sys
from typing import Any

from .. import session
from . import digests

_SHARE = 0.1
_MOST_ROWS = 1000
_MOST_OF_A_STREAM = 200  # rows, which are kept in memory


def split(data: Any, has_dev_set: bool) -> tuple[Any, Any] | None:
    """Return the rows to train on and those to score, and tell the user. None if the data cannot be split."""
    rows = digests.length_of(data)
    is_a_stream = isinstance(data, sys.modules["torch"].utils.data.IterableDataset)
    if is_a_stream and hasattr(data, "filter"):
        parts = _of_a_stream(data)
    elif digests.is_indexed(data) and rows and rows > 1:
        held_out = set(random.Random(0).sample(range(rows), _count_of(rows)))
        parts = rows_of(data, [row for row in range(rows) if row not in held_out]), rows_of(data, sorted(held_out))
    else:
        return None
    why = "has no dev set"
    if has_dev_set:
        why = "evaluates on its training data, which would reward learning it by heart"
    which = f"{len(parts[1]):,} of its {rows:,} rows" if rows else f"the first {len(parts[1]):,} rows of its stream"
    session.note("held out", f"The program {why}. So trials hold out {which}, and are compared on those.")
    return parts


def _count_of(rows: int) -> int:
    return min(_MOST_ROWS, max(1, round(rows * _SHARE)))


def _of_a_stream(stream: Any) -> tuple[Any, Any]:
    """Hold out the first rows. They are told by their content, since each pass may bring them in another order."""
    first = list(itertools.islice(stream, round(_MOST_OF_A_STREAM / _SHARE)))
    dev = first[: _count_of(len(first))]
    held_out = {digests.Digest(row).exact for row in dev}
    return stream.filter(lambda row: digests.Digest(row).exact not in held_out), _as_rows_of(stream, dev)


def _as_rows_of(stream: Any, rows: list[Any]) -> Any:
    """Return the rows as a `datasets.Dataset`, of which a Trainer drops the columns that its model does not take."""
    return sys.modules["datasets"].Dataset.from_list(rows) if type(stream).__module__.startswith("datasets") else rows


def rows_of(dataset: Any, places: list[int]) -> Any:
    if hasattr(dataset, "select"):
        return dataset.select(places, keep_in_memory=True)
    return sys.modules["torch"].utils.data.Subset(dataset, places)
