"""Recordings as mono samples, and a cache of their features on disk."""

import hashlib
import os
from collections.abc import Callable, Sequence

import filelock
import numpy as np
import soundfile
import soxr

from tuner.training import tasks
from tuner.training.tasks.asr.manifest import Clip

RATE = 16_000
_SLACK_SECONDS = 0.1  # segment times are rounded, and an MP3's header only estimates its length


def measure(clip: Clip, decode: bool) -> float:
    """Its length in seconds, or a ValueError that says what is wrong. Only decoding finds damage inside a file."""
    if not os.path.isfile(clip.path):
        raise ValueError(f"no such file: {clip.path}")
    try:
        left = soundfile.info(clip.path).duration - clip.start
        seconds = left if clip.seconds is None else min(clip.seconds, left)
        if seconds <= 0:
            where = f" after {clip.start:g} s" if clip.start else ""
            raise ValueError(f"{clip.path} holds no sound{where}")
        if (clip.seconds or 0) > left + _SLACK_SECONDS:
            raise ValueError(f"the segment ends after {clip.path} does")
        if decode:
            samples = read(clip)
            is_truncated = len(samples) / RATE < 0.95 * seconds - _SLACK_SECONDS
            if is_truncated or not np.isfinite(samples).all():
                raise ValueError(f"{clip.path} is truncated or damaged")
    except soundfile.SoundFileError as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise ValueError(f"{clip.path} is not readable WAV, FLAC, MP3 or OGG ({cause})") from None
    return seconds


def read(clip: Clip) -> np.ndarray:
    with soundfile.SoundFile(clip.path) as file:
        if clip.start:
            file.seek(round(clip.start * file.samplerate))
        frames = -1 if clip.seconds is None else round(clip.seconds * file.samplerate)
        mono = file.read(frames, dtype="float32", always_2d=True).mean(axis=1)
        return mono if file.samplerate == RATE else soxr.resample(mono, file.samplerate, RATE)


class Features:
    """Computed by the first worker of a machine that needs them, one clip at a time, and then mapped from disk."""

    def __init__(self, clips: Sequence[Clip], recipe: str, extract: Callable[[np.ndarray], np.ndarray]) -> None:
        """`recipe` tells apart all that `extract` depends on."""
        sources = [(str(clip.path), clip.start, clip.seconds, tasks.stamp(str(clip.path))) for clip in clips]
        stem = tasks.scratch_folder() / hashlib.sha256(repr((recipe, sources)).encode()).hexdigest()[:24]
        index = stem.with_suffix(".npy")
        with filelock.FileLock(stem.with_suffix(".lock")):
            if not index.exists():
                sizes = []
                with stem.open("wb") as file:
                    for clip in clips:
                        values = extract(read(clip)).astype(np.float32)
                        file.write(values.tobytes())
                        sizes.append(values.size)
                np.save(stem.with_suffix(".draft.npy"), np.cumsum([0, *sizes]))
                stem.with_suffix(".draft.npy").rename(index)
        self._starts = np.load(index)
        self._values = np.memmap(stem, np.float32, "r")

    def __getitem__(self, index: int) -> np.ndarray:
        return self._values[self._starts[index] : self._starts[index + 1]]
