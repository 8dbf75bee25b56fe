"""Decide which lines of one source are epochs.

A later line may show that earlier ones must be read another way.
"""

import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

from tuner.curves import find_key
from tuner.reports.logs.line import Kind, Line, Match, MatchRank, is_bare_loss, is_marked_held_out, matches

NO_POSITION = "it names no epoch or step, and others do"
HAS_A_VALUE = "its epoch has a value already"
_MOST_OTHERS = 200
_LONGEST_QUOTE = 160
_LEAST_STRIDE = 10  # steps to the second evaluation, from which one at step 0 was before training
_LOGGING_STRIDE = 25  # steps between bare losses, up to which they are likely those of training
_SAME_MOMENT_SECONDS = 1


@dataclass
class KnownFormat:
    """The facts about a program's log format that took a whole trial to learn. A worker keeps them for later trials."""

    evaluates_first: bool = False
    repeats_itself: bool = False
    source: str | None = None
    """The source in which the program's epochs were found."""
    match: Match | None = None


@dataclass(eq=False)
class Candidate:
    """A line with a value that may be the metric."""

    line: Line
    matches: list[Match]
    others: dict[str, float]
    """The other values, from the lines since the last epoch."""
    is_after_the_end: bool
    time: float = field(default_factory=time.monotonic)
    refusal: str | None = None
    """The reason why the line is not an epoch, or None if it is one."""

    @property
    def excerpt(self) -> str:
        text = self.line.text.strip()
        return text if len(text) <= _LONGEST_QUOTE else f"{text[:100]} … {text[-55:]}"


class EpochFinder:
    def __init__(
        self,
        metric: str,
        max_epochs: int,
        known_format: KnownFormat,
        *,
        is_by_pattern: bool = False,
        has_ranks: bool = False,
    ) -> None:
        """With `is_by_pattern`, the user's pattern has already chosen the lines, so only repeats are skipped."""
        self.metric = metric
        self.max_epochs = max_epochs
        self.is_by_pattern = is_by_pattern
        self.candidates: list[Candidate] = []
        self.epochs: list[Candidate] = []
        self.match: Match | None = None
        self.others: dict[str, float] = {}
        self.evaluates_first = known_format.evaluates_first
        self.repeats_itself = known_format.repeats_itself
        self._has_ranks = has_ranks
        self._usual_match = known_format.match
        self._has_ended = False
        self._had_too_many = False
        self._names_positions = False
        self._has_own_lines = False
        self._seen: dict[object, set[float]] = {}
        """The values seen so far at each (epoch, step) position."""

    def add(self, line: Line) -> None:
        self._has_ended |= line.kind is Kind.CLOSING
        found = matches(self.metric, line)
        is_of_training = not found or line.kind is Kind.PARTIAL or found[0].rank is MatchRank.OF_TRAINING
        if is_of_training:
            if len(self.others) < _MOST_OTHERS or line.values.keys() <= self.others.keys():
                self.others |= {name: value for name, value in line.values.items() if not find_key(self.metric, [name])}
            if not found:
                return
        candidate = Candidate(line, found, dict(self.others), self._has_ended)
        rules = self._rules()
        self.candidates.append(candidate)
        self._learn_from(candidate)
        if rules == self._rules():
            self._consider(candidate)
        else:
            self._read_again()
        if candidate.refusal is None and not is_of_training:
            self.others = {}
        if candidate.refusal is None and len(self.epochs) > self.max_epochs:
            self._had_too_many = True
            self._explain_too_many()
        elif self._had_too_many and self._outranks_bare_loss(candidate):
            self._explain_too_many()

    def _outranks_bare_loss(self, candidate: Candidate) -> bool:
        if len(self.epochs) == self.max_epochs:  # one score after training does not outweigh a curve
            return False
        if self.match is None or not is_bare_loss(self.match.key) or self.match in candidate.matches:
            return False
        return is_marked_held_out(candidate.matches[0].key) and candidate.line.kind is Kind.PLAIN

    def close(self) -> None:
        """Settle whether the first line preceded training. The program has succeeded, so its epoch count is known."""
        if len(self.epochs) == self.max_epochs + 1 and self.may_have_evaluated_first():
            self.evaluates_first = True
            self._read_again()

    def is_more_of_the_same(self, line: Line) -> bool:
        return (
            self.match is not None
            and matches(self.metric, line)[:1] == [self.match]
            and line.kind is Kind.PLAIN
            and line.epoch == self.candidates[-1].line.epoch
        )

    def may_have_evaluated_first(self) -> bool:
        positions = [epoch.line.position for epoch in self.epochs]
        return self.epochs[0].line.is_at_zero and None not in positions and len(set(positions)) == len(positions)

    def value_of(self, candidate: Candidate) -> float:
        assert self.match
        return candidate.line.values[self.match.key]

    def _rules(self) -> tuple[object, ...]:
        return self.match, self._names_positions, self._has_own_lines, self.evaluates_first

    def _learn_from(self, candidate: Candidate) -> None:
        line = candidate.line
        if line.kind is Kind.PARTIAL:
            return
        best = candidate.matches[0]
        is_likelier = self.match is None or best.rank < self.match.rank
        is_likelier |= best == self._usual_match and self.match not in candidate.matches
        # One score after training does not outweigh a curve.
        is_too_late = candidate.is_after_the_end and 1 < len(self.epochs) <= self.max_epochs
        if is_likelier and not is_too_late:
            self.match = best
            self._names_positions = False
            self._has_own_lines = False
            self.epochs = []
        if self.match not in candidate.matches or self.is_by_pattern:
            return
        self._has_own_lines |= line.kind is Kind.PLAIN and not self._follows_bars()
        self._names_positions |= line.position is not None and (line.kind is Kind.PLAIN or not self._has_own_lines)
        if len(self.epochs) == 1 and self.epochs[0].line.step == 0 and (line.step or 0) >= _LEAST_STRIDE:
            self.evaluates_first = True

    def _follows_bars(self) -> bool:
        return sum(epoch.line.kind is not Kind.PLAIN for epoch in self.epochs[:2]) == 2

    def _read_again(self) -> None:
        self.epochs = []
        self._seen = {}
        for candidate in self.candidates:
            self._consider(candidate)

    def _consider(self, candidate: Candidate) -> None:
        candidate.refusal = self._not_an_evaluation(candidate) or self._repeat(candidate)
        if candidate.refusal is None:
            self.epochs.append(candidate)
            self._seen.setdefault(candidate.line.position, set()).add(self.value_of(candidate))

    def _not_an_evaluation(self, candidate: Candidate) -> str | None:
        line = candidate.line
        if line.kind is Kind.PARTIAL:
            return "of a few batches"
        if self.match not in candidate.matches:
            return f"it has {candidate.matches[0].key}"
        if line.kind is Kind.UNTRAINED or (self.evaluates_first and line.is_at_zero):
            return "before training"
        if self.is_by_pattern:
            return None
        if candidate.is_after_the_end and self.epochs:
            return "after training"
        if line.kind in (Kind.BAR, Kind.CHECKPOINT) and self._has_own_lines:
            return "the program prints a line of its own"
        if line.position is None and self._names_positions:
            is_the_trainers = any(name.endswith("_runtime") for name in line.values)
            return "before training" if is_the_trainers else NO_POSITION
        return None

    def _repeat(self, candidate: Candidate) -> str | None:
        if not self.epochs:
            return None
        line = candidate.line
        last = self.epochs[-1]
        if line.rank != last.line.rank and None not in (line.rank, last.line.rank):
            return "from another rank"
        if line.kind is Kind.BAR and line.epoch == last.line.epoch:
            return "a repeat"
        if line.position is None:
            is_at_once = self._has_ranks and candidate.time - last.time < _SAME_MOMENT_SECONDS
            is_repeat = line.values == last.line.values and (is_at_once or self.repeats_itself)
            return "a repeat" if is_repeat else None
        values = self._seen.get(line.position, set())
        if self.value_of(candidate) in values:
            return "a repeat"
        return HAS_A_VALUE if values and self.repeats_itself else None

    def _explain_too_many(self) -> None:
        """Try the other readings that the lines allow, to explain why there are more epochs than `max_epochs`."""
        assert self.match
        held_out = [match for one in self.candidates for match in one.matches if is_marked_held_out(match.key)]
        is_on_its_own_lines = held_out and not any(held_out[0] in epoch.matches for epoch in self.epochs)
        if is_on_its_own_lines and not is_marked_held_out(self.match.key):
            self.match = held_out[0]
            self.repeats_itself = False
            self._names_positions = False
        elif not self.repeats_itself and self._comes_in_groups():
            self.repeats_itself = True
        else:
            return
        self._read_again()

    def _comes_in_groups(self) -> bool:
        """Whether lines come in groups, as from several ranks, and not as two an epoch plus one at the end."""
        lines = [epoch.line for epoch in self.epochs]
        if lines[0].position is None:
            *sizes, last = [len(list(group)) for _, group in itertools.groupby(line.values for line in lines)]
            return len(set(sizes)) == 1 and sizes[0] >= max(2, last)
        *sizes, last = Counter(line.position for line in lines).values()
        is_one_extra = len(set(sizes)) == 1 and last == sizes[0] + 1
        return max([*sizes, last]) > 1 and not is_one_extra

    def is_credible(self, is_printed: bool) -> bool:
        """Whether to report the epochs now. If not, they wait, because a likelier match may yet come."""
        if self.match is None or not self.epochs:
            return False
        if self.match.rank is MatchRank.OF_TRAINING or self._may_be_training_loss(self.match, is_printed):
            first = self.epochs[0].line.epoch
            last = self.candidates[-1].line.epoch
            # An evaluation would have come within a whole epoch.
            return first is not None and last is not None and last >= first + 2
        return self.match.rank is not MatchRank.OF_TEST or len(self.epochs) > 2

    def _may_be_training_loss(self, match: Match, is_printed: bool) -> bool:
        if not is_bare_loss(match.key):
            return False
        if not is_printed:
            return True
        if self.is_by_pattern:
            return False
        if self._usual_match and is_marked_held_out(self._usual_match.key):
            return True
        steps = [epoch.line.step for epoch in self.epochs[:2] if epoch.line.step is not None]
        if not steps:
            return False
        stride = steps[1] - steps[0] if len(steps) == 2 else steps[0]
        return stride <= _LOGGING_STRIDE
