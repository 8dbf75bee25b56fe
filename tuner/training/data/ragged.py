"""Store rows of unequal length in one memory-mapped file."""

import array
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


class Ragged:
    def __init__(self, stem: Path, dtype: DTypeLike) -> None:
        self._starts = np.load(stem.with_suffix(".npy"))
        self._values = np.memmap(stem, dtype, "r") if self._starts[-1] else np.empty(0, dtype)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return np.asarray(self._values[self._starts[index] : self._starts[index + 1]])

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self._starts)

    def max(self) -> int:
        return int(self._values.max(initial=0))

    @staticmethod
    @contextlib.contextmanager
    def writer(stem: Path, dtype: DTypeLike) -> Iterator[Callable[[ArrayLike], None]]:
        """Yield a function that appends a row."""
        starts = array.array("q", [0])
        with stem.open("wb") as file:

            def add(row: ArrayLike) -> None:
                values = np.asarray(row, dtype)
                file.write(values.tobytes())
                starts.append(starts[-1] + values.size)

            yield add
        np.save(stem.with_suffix(".npy"), starts)
