"""What a user should know of how a program was heard, and the pattern that would settle it."""

import re
from collections.abc import Iterator

from tuner.hearing.line import Kind
from tuner.hearing.names import Likeness, is_marked_held_out
from tuner.hearing.reading import NO_POSITION, Candidate, Reading

_VALUE = r"\W+?([-+.\de]*\d|nan)"
_WORD = re.compile(r"[^\W\d]{2,}")
_CHECK = "`tuner run --dry-run --log FILE` shows how a log is read."

Doubt = tuple[str, str]
"""Its kind, which a search tells once, and its words."""


def of_the_reading(reading: Reading) -> Iterator[Doubt]:
    if not reading.epochs or reading.match is None:
        return
    yield from _of_the_name(reading)
    first = reading.epochs[0]
    known = {reading.value_of(epoch) for epoch in reading.epochs}
    for candidate in reading.candidates:
        if candidate.refusal == NO_POSITION and reading.value_of(candidate) not in known:
            instead = _instead(reading, candidate, first, reading.match.key)
            yield "position", f"This is not taken for an epoch, as {NO_POSITION}: {_quoted(candidate)} {instead}"
            break
    yield from _of_repeats(reading)
    if reading.evaluates_first:
        yield "first", "The evaluation at 0 is taken to be of the untrained model, and is no epoch."


def _of_the_name(reading: Reading) -> Iterator[Doubt]:
    assert reading.match
    key, likeness = reading.match
    taken = f"`metric: {reading.metric}` is taken to mean {key}"
    for candidate in reading.candidates:
        for other in candidate.matches:
            # Nobody who has a held-out score wants the training batches' too.
            is_plain = other.likeness >= Likeness.OF_TEST and other.key != "train/loss"
            if (
                other.key != key
                and other.likeness in (likeness, Likeness.OF_TRAINING)
                and not is_plain
                and candidate.line.kind is not Kind.PARTIAL
            ):
                pattern = _pattern(candidate, reading.epochs[0], other.key)
                yield (
                    "name",
                    f"{taken}, but {other.key} is reported too. For that, write `metric: {other.key}`, or {pattern}.",
                )
                return
    if likeness is Likeness.OF_ONE_SET:
        yield "name", f"{taken}, as nothing has that very name."
    elif likeness is not Likeness.NAMED and not is_marked_held_out(key):
        yield "name", f"{taken}: the program reports no such figure of a dev set."


def _of_repeats(reading: Reading) -> Iterator[Doubt]:
    assert reading.match
    by_position: dict[object, Candidate] = {}
    for candidate in reading.candidates:
        is_at_issue = candidate.refusal in (None, "its epoch has a value already") and candidate.line.position
        if is_at_issue and (earlier := by_position.setdefault(candidate.line.position, candidate)) is not candidate:
            counted = "The first of each counts" if reading.repeats_itself else "Each counts as an epoch"
            pattern = _pattern(earlier, candidate, reading.match.key)
            yield (
                f"repeats {reading.repeats_itself}",
                f"One epoch has several values of {reading.metric}, as of ranks or of data sets: "
                f"{_quoted(earlier)} and {_quoted(candidate)}. {counted}. To choose, set {pattern}. {_CHECK}",
            )
            return
    if reading.repeats_itself:
        yield "repeats", "The same line comes several times, as from several ranks, and counts once."


def of_the_count(reading: Reading) -> Iterator[Doubt]:
    """Call it when there are too many epochs, or when the program has ended."""
    count = len(reading.epochs)
    if reading.match is None or count in (0, reading.max_epochs):
        return
    last = reading.epochs[-1]
    unlike = next((epoch for epoch in reading.epochs if _words(epoch) != _words(last)), None)
    if count > reading.max_epochs:
        problem = f"more than the {reading.max_epochs} times of max_epochs, and the rest do not count"
        lines = f"{_quoted(unlike)} and {_quoted(last)}" if unlike else _quoted(last)
        wanted, unwanted = sorted([last, unlike or last], key=lambda one: _count_like(one, reading))
        if unlike and _count_like(unlike, reading) == reading.max_epochs:
            wanted, unwanted = unlike, last
        pattern = _pattern(wanted, unwanted, reading.match.key)
        fix = f"If each is an evaluation, raise max_epochs. If not, choose by a pattern, such as {pattern}"
    else:
        problem = f"only {count} of the {reading.max_epochs} times of max_epochs"
        lines = _quoted(last)
        pattern = _pattern(last, last, reading.match.key)
        fix = f"Unless it ended early by design, lower max_epochs, or name its lines as in {pattern}"
        if any(epoch.line.kind is Kind.CHECKPOINT for epoch in reading.epochs):
            fix = "Lightning prints a value only for its best epochs. Set save_top_k to -1"
    yield "count", f"The program reported {reading.metric} {problem}: {lines}. {fix}. {_CHECK}"


def _count_like(model: Candidate, reading: Reading) -> int:
    return sum(_words(epoch) == _words(model) for epoch in reading.epochs)


def _instead(reading: Reading, wanted: Candidate, unwanted: Candidate, key: str) -> str:
    return f"To count such lines instead, set {_pattern(wanted, unwanted, key)}."


def _pattern(wanted: Candidate, unwanted: Candidate, key: str) -> str:
    """It finds the key's value in the one line, and if their words differ, not in the other."""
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


def _quoted(candidate: Candidate) -> str:
    text = candidate.line.text.strip()
    return f"“{text if len(text) <= 160 else f'{text[:100]} … {text[-55:]}'}”"
