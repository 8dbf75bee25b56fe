"""Hold the values of one line of a log, and tell which of them may be the search's metric."""

import enum
import functools
import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tuner.curves import find_key, is_held_out, plain_name

_EPOCH = re.compile(r"(\w+/)?epoch", re.IGNORECASE)
_STEP = re.compile(r"(\w+/|\w*(?:train|valid)_)?((global_)?step|steps|num_updates|iter|iteration)", re.IGNORECASE)
_SIDE_LAST = re.compile(r"(.+)[_/.](val|valid|validation|dev|eval)", re.IGNORECASE)
_OF_NO_SET = re.compile(r"(^|[_/.])(best|min|max|step|batch)[_/.]")


Position = tuple[float | None, float | None]
"""The epoch and the step that a line names."""


class Kind(enum.Enum):
    PLAIN = enum.auto()
    PARTIAL = enum.auto()
    """The line covers only a few batches."""
    UNTRAINED = enum.auto()
    """The line scores the model before its first update."""
    CLOSING = enum.auto()
    """The line is the trainer's summary, after which only the best checkpoint or the test set is scored."""
    BAR = enum.auto()
    """The line is Lightning's progress bar at the end of an epoch. Its values have three digits."""
    CHECKPOINT = enum.auto()
    """The line is Lightning's message on saving, which has a value only if the epoch is among the best."""


@dataclass
class Line:
    text: str
    values: dict[str, float]
    """The numbers by name. A name is prefixed with the split that the line gives it, as in `valid_loss`."""
    kind: Kind = Kind.PLAIN
    epoch: float | None = None
    step: float | None = None
    rank: float | None = None
    of_test: dict[str, str] = field(default_factory=dict)
    """The name in `values` of each name that is printed under a heading such as `Test:`."""
    of_training: dict[str, str] = field(default_factory=dict)
    number: int = 0
    """The line's number in its file or stream."""

    def __post_init__(self) -> None:
        self.epoch = _named(_EPOCH, self.values, self.epoch)
        self.step = _named(_STEP, self.values, self.step)

    @property
    def position(self) -> Position | None:
        return None if self.epoch is None and self.step is None else (self.epoch, self.step)

    @property
    def is_at_zero(self) -> bool:
        """Whether the position is 0: before training, or after the first epoch if the trainer counts from 0."""
        return self.position is not None and not self.epoch and not self.step


def is_position(name: str) -> bool:
    return bool(_EPOCH.fullmatch(name) or _STEP.fullmatch(name))


def _named(pattern: re.Pattern[str], values: dict[str, float], otherwise: float | None) -> float | None:
    for name, value in values.items():
        if pattern.fullmatch(name) and math.isfinite(value):
            return value
    return otherwise


class MatchRank(enum.IntEnum):
    """How well a name matches the metric. A match counts only while the program has shown no lower-ranked one."""

    NAMED = 0
    OF_ONE_SET = 1
    """The name is the metric on one named set, as `eval_clean_wer` is for `wer`."""
    OF_TEST = 2
    OF_TRAINING = 3


class Match(NamedTuple):
    key: str
    rank: MatchRank


@functools.lru_cache(maxsize=4096)
def _side_first(name: str) -> str:
    """Move a trailing split name to the front, so that `Loss/val` becomes `val_Loss`."""
    match = _SIDE_LAST.fullmatch(name)
    return f"{match[2]}_{match[1]}" if match else name


def matches(metric: str, line: Line) -> list[Match]:
    """Return the names in the line that may be the metric, the likeliest first."""
    wanted = _side_first(metric)
    spelt = {_side_first(name): name for name in line.values}
    named = [name for turned, name in spelt.items() if find_key(wanted, [turned])]
    if metric in named:
        return [Match(name, MatchRank.NAMED) for name in dict.fromkeys([metric, *named])]
    if named:  # of several spellings, none is likelier
        return [Match(named[0], MatchRank.NAMED)] if len(named) == 1 else []
    of_sets = [name for turned, name in spelt.items() if _is_of_one_set(turned, plain_name(wanted))]
    found = [Match(name, MatchRank.OF_ONE_SET) for name in of_sets]
    for names, rank in ((line.of_test, MatchRank.OF_TEST), (line.of_training, MatchRank.OF_TRAINING)):
        if key := find_key(metric, names):
            found.append(Match(names[key], rank))
    return found


def _is_of_one_set(name: str, plain_metric: str) -> bool:
    plain = plain_name(name)
    last_word = re.split(r"[_/.]", plain)[-1]
    return is_held_out(name) and plain_name(last_word) == plain_metric and not _OF_NO_SET.search(plain)


def is_marked_held_out(name: str) -> bool:
    return is_held_out(_side_first(name))


def is_bare_loss(name: str) -> bool:
    """Whether the name is a loss or perplexity with no split. Most programs mean the training loss by that."""
    return plain_name(name) in ("loss", "perplexity") and not is_marked_held_out(name)


def words_for(metric: str) -> list[bytes]:
    """Return lower-case words, one of which is in every line that has a value for the metric."""
    last_word = re.split(r"[_/.]", plain_name(_side_first(metric)))[-1]
    words = ["perplexity", "ppl"] if last_word in ("perplexity", "ppl") else [last_word]
    # Only ASCII is put into lower case as output is scanned.
    return [word.encode() if word.isascii() else b"" for word in words]
