"""Join training clips into full windows with timestamps, as Whisper meets them in a long recording.

Decoders move through a recording by the timestamps that the model writes, so a model that has forgotten them drops
audio. The format is that of Radford and others (2022), "Robust Speech Recognition via Large-Scale Weak Supervision".
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tuner.training.tasks.asr.clip import Clip, Joined
from tuner.training.tasks.asr.labels import WhisperLabeller

_LONGEST_PAUSE = 1.0  # seconds
_SHARE_THAT_ENDS_EARLY = 0.25  # as the last window of a recording does
_SHARE_WITH_EARLIER_TEXT = 0.5


class Example(NamedTuple):
    clip: Clip
    seconds: float
    labels: list[int]


class Window(NamedTuple):
    first: int
    """The index of its first clip, in whose place it is trained. So the number of updates stays the same."""
    audio: Joined
    prompt: list[int]
    labels: list[int]


def windows(examples: Sequence[Example], share: float, labeller: WhisperLabeller, seconds: int) -> Iterator[Window]:
    """Join this share of the examples. The windows do not depend on a trial's seed, so all share their features."""
    random = np.random.default_rng(0)
    chosen = random.permutation(len(examples))[: round(share * len(examples))].tolist()
    waiting = deque(index for index in chosen if len(examples[index].labels) > 1)  # silence has no segment
    earlier: list[int] = []
    while waiting:
        first = waiting[0]
        audio, labels = _fill(waiting, examples, labeller, seconds, random)
        if not labels:  # its transcript alone is longer than what decoders let a window have
            waiting.popleft()
            continue
        has_earlier_text = random.random() < _SHARE_WITH_EARLIER_TEXT
        prompt = labeller.prompt_for_timestamps(earlier if has_earlier_text else [])
        yield Window(first, audio, prompt, [*labels, labeller.tokenizer.eos_token_id])
        earlier = labels


def _fill(
    waiting: deque[int],
    examples: Sequence[Example],
    labeller: WhisperLabeller,
    seconds: int,
    random: np.random.Generator,
) -> tuple[Joined, list[int]]:
    """Take the examples of one window from the queue, and return its audio and its tokens."""
    ends_after = random.uniform(0, seconds) if random.random() < _SHARE_THAT_ENDS_EARLY else seconds
    played: list[tuple[float, Clip]] = []
    labels: list[int] = []
    end = 0.0
    while waiting and end < ends_after:
        clip, length, text = examples[waiting[0]]
        latest = _LONGEST_PAUSE if played else min(_LONGEST_PAUSE, seconds - length)  # the first clip must fit
        start = end + random.uniform(0, latest)
        if start >= seconds or len(labels) + len(text) + 2 > labeller.room_in_a_window:
            break
        played.append((start, clip))
        # A segment begins where the last one ended, pause included. transformers' pipeline misreads any other start.
        labels.append(labeller.timestamp(end))
        end = start + length
        if end > seconds:  # its start alone tells the decoder that the next window begins there
            break
        labels += [*text[:-1], labeller.timestamp(end)]
        waiting.popleft()
    return Joined(tuple(played), min(end, seconds)), labels
