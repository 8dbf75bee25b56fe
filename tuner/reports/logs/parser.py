"""Parse all the sources of one run of a program, and report the epochs of one of them."""

from collections.abc import Hashable, Iterable
from typing import Protocol

from tuner.curves import find_key
from tuner.reports.logs import logged, notes
from tuner.reports.logs.epochs import Candidate, EpochFinder, KnownFormat
from tuner.reports.logs.line import Line, MatchRank, Position, is_marked_held_out
from tuner.reports.logs.printed import LONGEST_LINE, Printed
from tuner.space.spec import Spec

PRINTED = "its output"
_BY_TRUST = [logged.LIGHTNING, PRINTED, logged.WANDB, logged.TENSORBOARD, logged.EVENT_FILES]
_LAUNCHERS = {
    "torchrun",
    "accelerate",
    "deepspeed",
    "mpirun",
    "srun",
    "torch.distributed.run",
    "torch.distributed.launch",
}
_MOST_REFUSED = 2000  # lines that are kept in case they must be read again
_MOST_NAMED = 30  # figures, of a program that never gave the metric
_SPARE_EPOCHS = 3  # past max_epochs, after which more of the same tell nothing new


class Reporter(Protocol):
    def report(self, metrics: dict[str, float], position: Position | None) -> None: ...

    def reread(self) -> None: ...

    def note(self, kind: str, text: str) -> None: ...


class LogParser:
    def __init__(self, spec: Spec, reporter: Reporter, known_format: KnownFormat, keeps_all: bool = False) -> None:
        """With `keeps_all`, the parser reads every line that may have the metric, however many there are."""
        self._keeps_all = keeps_all
        self._spec = spec
        self._reporter = reporter
        self._known_format = known_format
        self._printed = Printed(spec.metric, spec.output.pattern, spec.side_metrics)
        has_ranks = any(word.rpartition("/")[2] in _LAUNCHERS for word in spec.command or [])
        self.finders = {
            source: EpochFinder(
                spec.metric, spec.max_epochs, known_format, is_by_pattern=bool(spec.output.pattern), has_ranks=has_ranks
            )
            for source in _BY_TRUST
        }
        self.source: str | None = None
        self.sent: list[Candidate] = []
        self._told: set[str] = set()
        if known_format.match and known_format.source == PRINTED:
            self._narrow(known_format.match.key)

    def feed_output(self, stream: Hashable, data: bytes) -> None:
        for line in self._printed.feed(stream, data):
            self._add_line(PRINTED, line)
        if self._printed.has_cut_a_line:
            text = f"A line that may hold the metric is over {LONGEST_LINE // 2**20} MB. Only its two ends are read."
            self._tell([notes.Remark("long line", text)])

    def feed_entries(self, entries: Iterable[logged.Entry]) -> None:
        for source, line in logged.lines_of(entries):
            # The program may print what its Lightning module does not log.
            if source != logged.LIGHTNING or self._spec.has_side_metrics(line.values):
                self._add_line(source, line)

    def close(self, has_ended_well: bool, is_whole: bool = True) -> None:
        """Report what is left. A run that was resumed is not whole, so its count of epochs says nothing."""
        for line in self._printed.close():
            self._add_line(PRINTED, line)
        if has_ended_well:
            for finder in self.finders.values():
                finder.close()
        is_first_whole_run = is_whole and self._known_format.source is None
        if has_ended_well and is_whole and (source := self._choose(is_over=True)):
            self._learn_format(source)  # before the reports, as one too many ends the trial
        self._pass_on(is_over=True)
        if self.source is None:
            self._report_other_figures()
        elif has_ended_well:
            self._conclude(self.finders[self.source], is_first_whole_run)

    def _report_other_figures(self) -> None:
        """Report the other values that were found, so that the failure can name what the program did report."""
        figures = self._printed.last_figures()
        for finder in self.finders.values():
            figures |= finder.others
        others = [(name, value) for name, value in figures.items() if not find_key(self._spec.metric, [name])]
        if others:
            self._reporter.report(dict(others[-_MOST_NAMED:]), None)

    def _conclude(self, finder: EpochFinder, is_first_whole_run: bool) -> None:
        if is_first_whole_run or len(finder.epochs) > self._spec.max_epochs:
            self._tell(notes.on_count(finder))
        side_values = {
            name: value
            for name, value in finder.others.items()
            if any(find_key(side, [name]) for side in self._spec.side_metrics)
        }
        if side_values:
            self._reporter.report(side_values, None)

    def _learn_format(self, source: str) -> None:
        finder = self.finders[source]
        self._known_format.source = source
        self._known_format.match = finder.match
        self._known_format.evaluates_first = finder.evaluates_first
        self._known_format.repeats_itself = finder.repeats_itself

    def _add_line(self, source: str, line: Line) -> None:
        finder = self.finders[source]
        is_full = len(finder.epochs) > self._spec.max_epochs + _SPARE_EPOCHS
        if is_full and not self._keeps_all and finder.is_more_of_the_same(line):
            return
        before = len(finder.candidates)
        finder.add(line)
        if len(finder.candidates) == before:
            return
        self._pass_on(is_over=False)
        refused = before - len(finder.epochs)
        if finder.candidates[-1].refusal and refused > _MOST_REFUSED and not self._keeps_all:
            finder.candidates.pop()

    def _narrow(self, key: str) -> None:
        """Scan only for validation lines if the key is a validation metric.

        fairseq's and ESPnet's validation lines also have one of the words that this scan looks for.
        """
        if is_marked_held_out(key) and not self._keeps_all:
            self._printed.wants_held_out = True

    def _choose(self, is_over: bool) -> str | None:
        usual = self._known_format.source
        if usual and self.finders[usual].epochs and self.finders[usual].match == self._known_format.match:
            return usual
        if usual and not is_over and self.finders[usual].match in (None, self._known_format.match):
            return None
        counts = self._counts_of_likeliest(is_over)
        fitting = {source: count for source, count in counts.items() if count <= self._spec.max_epochs + 1}
        fitting = fitting or counts
        enough = max(fitting.values(), default=0)
        if not is_over:  # one source may be an epoch ahead of another
            enough -= 1
        return next((source for source, count in fitting.items() if count >= enough), None)

    def _counts_of_likeliest(self, is_over: bool) -> dict[str, int]:
        """Count the epochs of each source that has the likeliest match for the metric."""
        ranks = {
            source: finder.match.rank
            for source, finder in self.finders.items()
            if finder.match and finder.epochs and (is_over or finder.is_credible(source == PRINTED))
        }
        best = min(ranks.values(), default=MatchRank.NAMED)
        return {source: len(self.finders[source].epochs) for source in ranks if ranks[source] == best}

    def _pass_on(self, is_over: bool) -> None:
        self.source = self._choose(is_over)
        finder = self.finders[self.source or PRINTED]
        epochs = finder.epochs if self.source else []
        is_sure = is_over or self.source in (PRINTED, self._known_format.source)
        if not is_sure:  # too many would end the trial, and another source may yet fit
            epochs = epochs[: self._spec.max_epochs]
        if epochs[: len(self.sent)] != self.sent:
            self.sent = []
            self._reporter.reread()
        is_due = len(epochs) > len(self.sent) and _is_time_for_notes(len(epochs))
        if is_over or (is_due and not self._keeps_all):
            self._tell(notes.on_choices(finder))
        if len(epochs) > self._spec.max_epochs + 1 and not self._keeps_all:  # the trial is about to be stopped
            self._tell(notes.on_count(finder))
        if self.source == PRINTED and finder.match and len(epochs) > 2:
            self._narrow(finder.match.key)
        for epoch in epochs[len(self.sent) :]:
            self.sent.append(epoch)
            if epoch.others:
                self._reporter.report(epoch.others, None)
            self._reporter.report(self.figures_of(epoch), epoch.line.position)

    def figures_of(self, epoch: Candidate) -> dict[str, float]:
        """Return the epoch's values, with the metric under a name that the search will find."""
        finder = self.finders[self.source or PRINTED]
        assert finder.match
        values = epoch.line.values
        is_plain = find_key(self._spec.metric, values) == finder.match.key
        return values if is_plain else values | {self._spec.metric: finder.value_of(epoch)}

    def _tell(self, found: Iterable[notes.Remark]) -> None:
        for kind, text in found:
            if kind not in self._told:
                self._told.add(kind)
                self._reporter.note(kind, text)


def _is_time_for_notes(epochs: int) -> bool:
    """Whether notes are due: from epoch 2, when the finder has settled, then less often, as they scan all lines."""
    is_power_of_two = epochs.bit_count() == 1
    return epochs >= 2 and (epochs <= 10 or is_power_of_two)
