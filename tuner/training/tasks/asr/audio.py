"""Read recordings as mono samples."""

import os

import numpy as np
import soundfile
import soxr

from tuner.training.tasks.asr.clip import Clip, Joined

RATE = 16_000
_SLACK_SECONDS = 0.1  # segment times are rounded, and an MP3's header only estimates its length


def measure(clip: Clip, decode: bool) -> float:
    """Return the clip's length in seconds, or raise ValueError. Only `decode` finds damage inside a file."""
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


def read(clip: Clip | Joined) -> np.ndarray:
    if isinstance(clip, Joined):
        samples = np.zeros(round(clip.seconds * RATE), np.float32)
        for start, part in clip.clips:
            rest = samples[round(start * RATE) :]
            played = read(part)[: len(rest)]
            rest[: len(played)] = played
        return samples
    with soundfile.SoundFile(clip.path) as file:
        if clip.start:
            file.seek(round(clip.start * file.samplerate))
        frames = -1 if clip.seconds is None else round(clip.seconds * file.samplerate)
        mono = file.read(frames, dtype="float32", always_2d=True).mean(axis=1)
        return mono if file.samplerate == RATE else soxr.resample(mono, file.samplerate, RATE)
