"""Write notes on how a program's log was parsed, with the pattern that would settle each doubt."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tuner.reports.logs.epochs import HAS_A_VALUE, NO_POSITION, Candidate, EpochFinder
from tuner.reports.logs.line import Kind, Match, MatchRank, is_marked_held_out

_VALUE = r"\W+?([-+.\de]*\d|nan)"
_WORD = re.compile(r"[^\W\d]{2,}")
_CHECK = "`tuner run --dry-run --log FILE` shows how a log is read."


class Remark(NamedTuple):
    kind: str
    """A search shows each kind of note once."""
    text: str


def on_choices(finder: EpochFinder) -> Iterator[Remark]:
    if not finder.epochs or finder.match is None:
        return
    yield from _on_name(finder, finder.match)
    yield from _on_position(finder, finder.match.key)
    yield from _on_repeats(finder, finder.match.key)
    if finder.evaluates_first:
        yield Remark("first", "The evaluation at 0 is taken to be of the untrained model, and is no epoch.")


def on_count(finder: EpochFinder) -> Iterator[Remark]:
    """Yield a note if the number of epochs is not `max_epochs`. Call it when there are too many, or at the end."""
    count = len(finder.epochs)
    if finder.match is None or count in (0, finder.max_epochs):
        return
    explain = _too_many if count > finder.max_epochs else _too_few
    yield Remark("count", f"The program reported {finder.metric} {explain(finder, finder.match.key)}. {_CHECK}")


def _on_name(finder: EpochFinder, match: Match) -> Iterator[Remark]:
    taken = f"`metric: {finder.metric}` is taken to mean {match.key}"
    for candidate in finder.candidates:
        rival = next((other.key for other in candidate.matches if _is_rival(other, match)), None)
        if rival is None or candidate.line.kind is Kind.PARTIAL:
            continue
        fix = _pattern(candidate, finder.epochs[0], rival)
        if rival != finder.metric:
            fix = f"`metric: {rival}`, or {fix}"
        yield Remark("name", f"{taken}, but {rival} is reported too. For that, write {fix}.")
        return
    if match.rank is MatchRank.OF_ONE_SET:
        yield Remark("name", f"{taken}, as nothing has that very name.")
    elif match.rank is not MatchRank.NAMED and not is_marked_held_out(match.key):
        yield Remark("name", f"{taken}: the program reports no such figure of a dev set.")


def _is_rival(other: Match, chosen: Match) -> bool:
    """Whether the user may have meant the other name."""
    if other.key == chosen.key:
        return False
    if other.rank >= MatchRank.OF_TEST:
        return other.key == "train/loss"  # the Hugging Face Trainer prints it as plain `loss`
    return other.rank == chosen.rank


def _on_position(finder: EpochFinder, key: str) -> Iterator[Remark]:
    known = {finder.value_of(epoch) for epoch in finder.epochs}
    for candidate in finder.candidates:
        if candidate.refusal == NO_POSITION and finder.value_of(candidate) not in known:
            problem = f"This is not taken for an epoch, as {NO_POSITION}: “{candidate.excerpt}”"
            pattern = _pattern(candidate, finder.epochs[0], key)
            yield Remark("position", f"{problem} To count such lines instead, set {pattern}.")
            return


def _on_repeats(finder: EpochFinder, key: str) -> Iterator[Remark]:
    first_at: dict[object, Candidate] = {}
    for candidate in finder.candidates:
        if candidate.refusal not in (None, HAS_A_VALUE) or candidate.line.position is None:
            continue
        earlier = first_at.setdefault(candidate.line.position, candidate)
        if earlier is candidate:
            continue
        counted = "The first of each counts" if finder.repeats_itself else "Each counts as an epoch"
        pattern = _pattern(earlier, candidate, key)
        yield Remark(
            f"repeats {finder.repeats_itself}",
            f"One epoch has several values of {finder.metric}, as of ranks or of data sets: "
            f"“{earlier.excerpt}” and “{candidate.excerpt}”. {counted}. To choose, set {pattern}. {_CHECK}",
        )
        return
    if finder.repeats_itself:
        yield Remark("repeats", "The same line comes several times, as from several ranks, and counts once.")


def _too_many(finder: EpochFinder, key: str) -> str:
    last = finder.epochs[-1]
    unlike = next((epoch for epoch in finder.epochs if _words(epoch) != _words(last)), None)
    if unlike is None:
        lines = f"“{last.excerpt}”"
        pattern = _pattern(last, last, key)
    else:
        lines = f"“{unlike.excerpt}” and “{last.excerpt}”"
        # Evaluations are the lines that fit max_epochs, or else the rarer ones.
        count = _count_like(unlike, finder)
        is_unlike_wanted = count == finder.max_epochs or count < _count_like(last, finder)
        pattern = _pattern(unlike, last, key) if is_unlike_wanted else _pattern(last, unlike, key)
    problem = f"more than the {finder.max_epochs} times of max_epochs, and the rest do not count"
    fix = f"If each is an evaluation, raise max_epochs. If not, choose by a pattern, such as {pattern}"
    return f"{problem}: {lines}. {fix}"


def _too_few(finder: EpochFinder, key: str) -> str:
    last = finder.epochs[-1]
    if any(epoch.line.kind is Kind.CHECKPOINT for epoch in finder.epochs):
        fix = "Lightning prints a value only for its best epochs. Set save_top_k to -1"
    else:
        fix = f"Unless it ended early by design, lower max_epochs, or name its lines as in {_pattern(last, last, key)}"
    return f"only {len(finder.epochs)} of the {finder.max_epochs} times of max_epochs: “{last.excerpt}”. {fix}"


def _count_like(model: Candidate, finder: EpochFinder) -> int:
    return sum(_words(epoch) == _words(model) for epoch in finder.epochs)


def _pattern(wanted: Candidate, unwanted: Candidate, key: str) -> str:
    """Suggest a pattern that finds the key's value in `wanted` and, if their words differ, not in `unwanted`."""
    text = wanted.line.text
    side, _, name = key.replace("/", "_", 1).partition("_")
    if key not in text and name:  # the side came from a heading, or from the kind of line
        heading = rf"(?i:{side})\b.*?" if side in text.lower() else ""
        figure = rf"{heading}\b{re.escape(name)}"
    else:
        figure = rf"\b{re.escape(key)}"
    own = [word for word in _words(wanted) if word not in _words(unwanted) and word not in key]
    foreign = [word for word in _words(unwanted) if word not in _words(wanted)]
    condition = ""
    if own:
        condition = f"^(?=.*{own[0]}).*?"
    elif foreign:
        condition = f"^(?!.*{foreign[0]}).*?"
    return f"`output.pattern: '{condition}{figure}{_VALUE}'`"


def _words(candidate: Candidate) -> list[str]:
    return _WORD.findall(candidate.line.text[:2000])
