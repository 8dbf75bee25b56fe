"""Print the output of `tuner run` and `tuner status`."""

from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from tuner.record.folder import RunFolder
from tuner.search.budget import Ledger
from tuner.search.ranking import nearest
from tuner.views import text
from tuner.views.answer import Answer, Grid, front_of
from tuner.views.comparison import Row, side_by_side
from tuner.views.crashes import crash_patterns
from tuner.views.leaderboard import board
from tuner.views.progress import Progress
from tuner.views.status import Status, describe_request
from tuner.views.text import count, printable


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self._console = text.console(quiet=quiet, outlives_reader=True)

    def say(self, line: str) -> None:
        self._console.print(printable(line))

    def follow(self, run: RunFolder) -> Progress:
        return Progress(run, self._console)

    def status(self, run: RunFolder, status: Status) -> None:
        self.say(f"{run.path}: {status.phase}. {status.warning}" if status.warning else f"{run.path}: {status.phase}")
        answer = Answer.of(run, status)
        self._answer(run, status, answer, most_trials=None)
        for envelope in status.waiting:
            self.say(f"Waiting for the next `tuner run`: {describe_request(envelope)}")
        self._files(answer.files)

    def compare(self, rows: list[Row]) -> None:
        self._grid(side_by_side(rows, self._console.width))

    def closing(self, run: RunFolder, status: Status) -> None:
        self._console.print()
        answer = Answer.of(run, status)
        self._answer(run, status, answer, most_trials=10)
        for pattern in crash_patterns(run.spec, run.record.trials):
            self.say(pattern)
        stopped = [
            trial for trial in run.record.trials if trial.state in ("pruned", "converged") and trial.is_full_size
        ]
        length = Ledger(run.spec, run.record).training
        if saved := sum(max(0, length - trial.epochs_spent) for trial in stopped):
            in_all = count(saved + run.record.epochs, run.record.epoch_name)
            self.say(f"Stopping early saved {saved:,} of the trials' {in_all}.")
        is_refused = any(trial.cause == "setup" for trial in run.record.trials)  # and the answer has said why
        if status.result.best is None and nearest(run.spec, run.record.trials) is None and not is_refused:
            self._first_failure(run)
        self._files(answer.files | {run.path / "report.html": "all this, with plots"})

    def _answer(self, run: RunFolder, status: Status, answer: Answer, most_trials: int | None) -> None:
        self._console.print(printable(answer.words.headline), style="bold")
        for line in filter(None, [answer.words.certainty, *answer.words.cautions, answer.cost]):
            self.say(line)
        for step in answer.steps[:1]:
            commands = " && ".join(command.from_here() for command in step.commands)
            self.say(f"{step.text}: {commands}" if commands else f"{step.text}.")
        self._console.print()
        self._grid(answer.comparison)
        self._grid(answer.scores)
        if front := front_of(run, status.result):
            self.say(f"No trial beats these on both {front.heading[1]} and {front.heading[2]}:")
            self._grid(front)
        self._console.print(board(run, most_trials, status.seconds_left or None, status.leader), soft_wrap=False)
        for line in filter(None, [answer.why_first, *answer.words.details]):
            self.say(line)

    def _grid(self, grid: Grid | None) -> None:
        if grid:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for name in grid.heading:
                table.add_column(Text(printable(name)), overflow="fold")
            for row in grid.rows:
                table.add_row(*(Text(printable(cell)) for cell in row))
            self._console.print(table, "", soft_wrap=False)

    def _files(self, files: dict[Path, str]) -> None:
        if files:
            self._console.print()
        for path, words in files.items():
            self.say(f"{path}: {words}")

    def _first_failure(self, run: RunFolder) -> None:
        failed = next((trial for trial in run.record.trials if trial.state == "failed"), None)
        if failed and run.log(failed).exists():
            log = run.log(failed).read_bytes()[-20_000:].decode(errors="replace")
            last_attempt = log.rpartition(f"[tuner] {failed.label}: starts")[2].splitlines()[1:]
            self.say("\n".join([f"The end of {run.log(failed)}:", *last_attempt[-30:]]))
