"""Fingerprint a trial's data sets, batches and tensors, without disturbing its training.

Of a large training set only a part is read, so dev rows that come from the rest are not recognised as training rows.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import math
import numbers
import os
import random
import select
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_SAMPLE = 1024  # values of a weight or of an optimizer's state
_TRAINING_ROWS = 1000  # from the start of a training set, and as many from all over the rest
_TRAINING_VALUES = 2**22
_DEV_ROWS = 10_000
_DEV_VALUES = 2**24
_ROWS_READ_TWICE = 16
_SECONDS = 60
_NEARLY_ALL = 0.9


class Digest:
    """A hash of nested values, whatever holds them. Floats are also kept apart, as machines round them differently."""

    def __init__(self, value: Any) -> None:
        self.float_sum = 0.0
        self.size = 0
        self._without_floats = hashlib.sha256()
        self._floats = hashlib.sha256()
        self._add(value)

    @property
    def without_floats(self) -> str:
        return self._without_floats.hexdigest()[:24]

    @property
    def exact(self) -> str:
        return self.without_floats + self._floats.hexdigest()[:24]

    def _add(self, value: Any) -> None:
        if isinstance(value, Mapping):
            for key in sorted(value, key=str):
                self._add([str(key), value[key]])
        elif isinstance(value, str):
            text = os.path.basename(value) if value.startswith(os.sep) else value  # a path may be the trial's own
            self._add(text.encode(errors="replace"))
        elif isinstance(value, bytes):
            self._without_floats.update(value + b"\0")
            self.size += len(value) // 4
        elif (array := _as_array(value)) is not None:
            self._add_array(array)
        elif isinstance(value, (list, tuple)):
            for inner in value:
                self._add(inner)
        else:
            self._add(type(value).__name__)

    def _add_array(self, array: Any) -> None:
        self.size += array.size
        self._without_floats.update(repr(array.shape).encode())
        if array.dtype.kind != "f":
            self._without_floats.update(array.astype("int64").tobytes())
            return
        values = array.astype("float64")
        self._floats.update(values.tobytes())
        self.float_sum += float(abs(values[abs(values) < math.inf]).sum())


def _as_array(value: Any) -> Any:
    """Return a number, a flat list of numbers, a tensor or an image as a NumPy array, and anything else as None."""
    import numpy as np

    with contextlib.suppress(ValueError, TypeError, RuntimeError):  # as for a sparse tensor
        if isinstance(value, sys.modules["torch"].Tensor):
            value = value.detach().cpu()
            value = (value.double() if value.is_floating_point() else value).numpy()
        first = value[0] if isinstance(value, (list, tuple)) and value else value
        if isinstance(first, numbers.Number) or (first is value and hasattr(value, "__array_interface__")):
            array = np.asarray(value)
            return array if array.dtype.kind in "biuf" else None
    return None


def of_tensors(tensors: Iterable[Any]) -> str:
    """Return a digest of a sample of each tensor, which is quick also for a large model."""
    samples = []
    for tensor in tensors:
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor  # this rank's shard
        with contextlib.suppress(RuntimeError, TypeError):  # as for packed types, which nothing trains
            flat = local.detach().reshape(-1)
            samples.append(flat[:: max(1, len(flat) // _SAMPLE)].float().cpu())
    return Digest(samples).exact


def of_data(train: Any, devs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fingerprints of the training set and of the dev sets, and the names of those that are training data.

    The rows are read in a forked process, as a loader's worker reads them, since reading may draw random numbers.
    """
    found = {
        "train": {"rows": length_of(train)},
        "dev": {name: {"rows": length_of(dev)} for name, dev in devs.items()},
        "seen": [name for name, dev in devs.items() if dev is train and length_of(dev) != 1],  # one graph has masks
    }
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of threads, which the child does not use
        child = os.fork()
    if child == 0:
        try:
            _read_into(found, train, devs)
            os.write(writer, json.dumps(found).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        if select.select([pipe], [], [], _SECONDS)[0]:
            found = json.loads(pipe.read1(2**20) or "null") or found
    with contextlib.suppress(OSError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    return found


def _read_into(found: dict[str, Any], train: Any, devs: Mapping[str, Any]) -> None:
    sys.modules["torch"].set_num_threads(1)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    training_rows = _read(train, found["train"], is_sampled=True) if is_indexed(train) else []
    known = {row.exact for row in training_rows if row.size > 1}  # a bare number may be an index
    has_distinct_rows = len(known) >= _NEARLY_ALL * len(training_rows)  # or a dev row may be among them by chance
    is_whole = len(training_rows) == found["train"]["rows"]
    for name, dev in devs.items():
        rows = _read(dev, found["dev"][name], is_sampled=False)
        to_find = len(rows) if is_whole else min(len(rows), _TRAINING_ROWS, len(training_rows))
        shared = sum(row.exact in known for row in rows)
        if to_find and has_distinct_rows and shared >= to_find and name not in found["seen"]:
            found["seen"].append(name)


def _read(dataset: Any, fingerprint: dict[str, Any], is_sampled: bool) -> list[Digest]:
    """Add the rows' digest, whatever their order, to the fingerprint. Rows that are made at random have none."""
    import numpy as np

    random.seed(0)
    np.random.seed(0)
    sys.modules["torch"].default_generator.manual_seed(0)
    try:
        rows = list(_digests(dataset, is_sampled))
        again = itertools.islice(_digests(dataset, is_sampled), _ROWS_READ_TWICE)
        if any(first.exact != second.exact for first, second in zip(rows, again)):
            return []
    except Exception:  # the training will meet it too, unless the rows are on a GPU, or are read in another way
        return []
    fingerprint["digest"] = Digest(sorted(row.without_floats for row in rows)).without_floats
    fingerprint["float_sum"] = math.fsum(row.float_sum for row in rows)
    return rows


def _digests(dataset: Any, is_sampled: bool) -> Iterator[Digest]:
    """Yield the digests of the rows, up to a limit that keeps this quick beside one evaluation."""
    size = 0
    for row in map(Digest, itertools.islice(_rows(dataset, is_sampled), _DEV_ROWS)):
        yield row
        size += row.size
        if size > (_TRAINING_VALUES if is_sampled else _DEV_VALUES):
            return


def _rows(dataset: Any, is_sampled: bool) -> Iterator[Any]:
    if not is_indexed(dataset):
        if not isinstance(dataset, Iterator):  # what can be read only once is the training's
            yield from dataset
        return
    places: Iterable[int] = range(len(dataset))
    if is_sampled:
        rest = range(_TRAINING_ROWS, len(dataset), max(1, len(dataset) // _TRAINING_ROWS))
        places = itertools.chain(range(min(len(dataset), _TRAINING_ROWS)), rest)
    for place in places:
        yield dataset[place]


def is_indexed(dataset: Any) -> bool:
    is_stream = isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)
    return hasattr(dataset, "__getitem__") and length_of(dataset) is not None and not is_stream


def length_of(dataset: Any) -> int | None:
    """Return the length of a data set or a loader, or None for a stream."""
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return None
