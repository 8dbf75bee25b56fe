"""Cache each clip's input features, which are computed once for all the workers of a machine.

A second of audio takes 32 kB for w2v-BERT and for Whisper with 80 mel bins, and 64 kB for other CTC models. Whisper's
joined windows add half as much again.
"""

import contextlib
import math
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import filelock
import numpy as np

from tuner.training.data import cache
from tuner.training.data.ragged import Ragged
from tuner.training.plan import Indices
from tuner.training.tasks.asr.clip import Clip, Joined

# Workers that start together each take some of the parts.
_SMALLEST_PART = 8
_MOST_PARTS = 16


class Features:
    def __init__(
        self, clips: Sequence[Clip | Joined], recipe: object, compute: Callable[[Indices], Iterable[np.ndarray]]
    ) -> None:
        """`compute` gives the values of some clips, and `recipe` is a cache key for all else that they depend on."""
        self._part_size = _part_size(len(clips))
        parts = _parts(clips, recipe)

        def filled(key: object, indices: Indices, wait: bool) -> Path:
            def fill(folder: Path) -> None:
                with Ragged.writer(folder / "values", np.float32) as add:
                    for values in compute(indices):
                        add(values)

            return cache.cached(key, fill, wait)

        for key, indices in parts:
            with contextlib.suppress(filelock.Timeout):
                filled(key, indices, wait=False)
        self._parts = [Ragged(filled(key, indices, wait=True) / "values", np.float32) for key, indices in parts]

    def __getitem__(self, index: int) -> np.ndarray:
        part, position = divmod(index, self._part_size)
        return self._parts[part][position]


def has_room(clips: Sequence[Clip | Joined], recipe: object, values: int) -> bool:
    """Whether this many values are stored already, or fit in half of the free disk."""
    first_key, _ = _parts(clips, recipe)[0]
    size = values * np.dtype(np.float32).itemsize
    return cache.folder_of(first_key).exists() or size < shutil.disk_usage(cache.scratch_folder()).free / 2


def _part_size(count: int) -> int:
    return max(_SMALLEST_PART, math.ceil(count / _MOST_PARTS))


def _parts(clips: Sequence[Clip | Joined], recipe: object) -> list[tuple[object, Indices]]:
    """Split the clips into parts, and return the cache key and the clip indices of each."""
    size = _part_size(len(clips))
    groups = np.split(np.arange(len(clips)), range(size, len(clips), size))
    return [((recipe, [_identity(clips[index]) for index in group]), group) for group in groups]


def _identity(clip: Clip | Joined) -> tuple[object, ...]:
    """Identify a clip by inode, not by path: a recording from a dataset has a hard link in each scratch folder."""
    if isinstance(clip, Joined):
        return clip.seconds, [(start, _identity(part)) for start, part in clip.clips]
    stat = os.stat(clip.path)
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, clip.start, clip.seconds
