"""Which figure of a line stands for the metric, and how surely."""

import enum
import functools
import re
from typing import NamedTuple

from tuner.curves import find_key, is_held_out, plain_name
from tuner.hearing.line import Line

_SIDE_LAST = re.compile(r"(.+)[_/.](val|valid|validation|dev|eval)", re.IGNORECASE)
_OF_NO_SET = re.compile(r"(^|[_/.])(best|min|max|step|batch)[_/.]")


class Likeness(enum.IntEnum):
    """A figure counts only while the program has shown none of a lower number."""

    NAMED = 0
    OF_ONE_SET = 1
    """As `eval_clean_wer` is to `wer`."""
    OF_TEST = 2
    OF_TRAINING = 3


class Match(NamedTuple):
    key: str
    likeness: Likeness


@functools.lru_cache(maxsize=4096)
def _side_first(name: str) -> str:
    """`Loss/val` is `val_Loss`."""
    match = _SIDE_LAST.fullmatch(name)
    return f"{match[2]}_{match[1]}" if match else name


def matches(metric: str, line: Line) -> list[Match]:
    """The likeliest first."""
    wanted = _side_first(metric)
    spelt = {_side_first(name): name for name in line.values}
    named = [name for turned, name in spelt.items() if find_key(wanted, [turned])]
    if metric in named:
        return [Match(name, Likeness.NAMED) for name in dict.fromkeys([metric, *named])]
    if named:  # of several spellings, none is likelier
        return [Match(named[0], Likeness.NAMED)] if len(named) == 1 else []
    of_sets = [name for turned, name in spelt.items() if _is_of_one_set(turned, plain_name(wanted))]
    found = [Match(name, Likeness.OF_ONE_SET) for name in of_sets]
    for names, likeness in ((line.of_test, Likeness.OF_TEST), (line.of_training, Likeness.OF_TRAINING)):
        if key := find_key(metric, names):
            found.append(Match(names[key], likeness))
    return found


def _is_of_one_set(name: str, plain_metric: str) -> bool:
    plain = plain_name(name)
    last_word = re.split(r"[_/.]", plain)[-1]
    return is_held_out(name) and plain_name(last_word) == plain_metric and not _OF_NO_SET.search(plain)


def is_marked_held_out(name: str) -> bool:
    return is_held_out(_side_first(name))


def is_bare_loss(name: str) -> bool:
    """Most programs that say just `loss` mean that of training."""
    return plain_name(name) in ("loss", "perplexity") and not is_marked_held_out(name)


def words_for(metric: str) -> list[bytes]:
    """In lower case. A line that has a figure for the metric has one of them."""
    last_word = re.split(r"[_/.]", plain_name(_side_first(metric)))[-1]
    words = ["perplexity", "ppl"] if last_word in ("perplexity", "ppl") else [last_word]
    # Only ASCII is put into lower case as output is scanned.
    return [word.encode() if word.isascii() else b"" for word in words]
