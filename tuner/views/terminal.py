"""Prints the output of `tuner run` and `tuner status`."""

from tuner.published import BEST_CHECKPOINT, SOUP
from tuner.record.folder import BEST_CONFIG, CHALLENGER_CONFIG, RunFolder
from tuner.result import Best, Result
from tuner.search.constraints import nearest
from tuner.search.diagnosis import crash_patterns
from tuner.views import text
from tuner.views.leaderboard import board, settings_of
from tuner.views.progress import Progress
from tuner.views.status import Status, words_to_find_out
from tuner.views.text import command_here, count, printable, settings, show


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self._console = text.console(quiet=quiet, outlives_reader=True)

    def say(self, line: str) -> None:
        self._console.print(printable(line))

    def follow(self, run: RunFolder) -> Progress:
        return Progress(run, self._console)

    def status(self, run: RunFolder, status: Status) -> None:
        if status.is_live:
            state = "live, and finishing" if run.record.is_finishing else "live"
        elif status.has_ended:
            state = "ended"
        else:
            state = "stopped; the same `tuner run` command goes on"
        self.say(f"{run.path}: {state}")
        self._conclusion(run, status.result)
        self._console.print(board(run, seconds_left=status.seconds_left or None), soft_wrap=False)
        self._front(run, status.result)
        for request in status.waiting:
            self.say(f"Waiting for the next `tuner run`: {request}")

    def _conclusion(self, run: RunFolder, result: Result) -> None:
        what_to_do, full_stop, reasons = result.conclusion.partition(". ")
        self._console.print(printable(what_to_do + full_stop.strip()), style="bold")
        if words := words_to_find_out(run, result):
            self.say(f"To find out: {command_here(*words)}")
        self.say(f"{reasons}\n".lstrip("\n"))

    def _front(self, run: RunFolder, result: Result) -> None:
        if run.spec.tradeoff and result.front:
            names = (run.spec.metric, run.spec.tradeoff.metric)
            self.say(f"No trial beats these on both {' and '.join(names)}:")
            for trial in sorted((run.record.trials[number] for number in result.front), key=lambda trial: trial.cost):
                self.say(f"  {trial.label}: {settings({name: trial.reported(name) for name in names})}")

    def closing(self, run: RunFolder, result: Result) -> None:
        self._console.print()
        self._conclusion(run, result)
        self._console.print(board(run, most=10), soft_wrap=False)
        self._console.print()
        for pattern in crash_patterns(run.spec, run.record.trials):
            self.say(pattern)
        if result.best is None:
            if nearest(run.spec, run.record.trials) is None:
                self._first_failure(run)
            return
        self._params(run, result.best)
        self._front(run, result)
        stopped = [trial for trial in run.record.trials if trial.state in ("pruned", "converged")]
        saved = sum(run.spec.max_epochs - trial.epochs for trial in stopped)
        self.say(f"Stopping early saved {saved:,} of the trials' {count(saved + run.record.epochs, 'epoch')}.")
        self._files(run, result.best)

    def _params(self, run: RunFolder, best: Best) -> None:
        baseline = run.record.baseline
        before = settings_of(run, baseline) if baseline and baseline.number != best.trial else {}
        for key, value in settings_of(run, run.record.trials[best.trial]).items():
            was = f"   (baseline {show(before[key])})" if key in before else ""
            self.say(f"  {key}: {show(value)}{was}")

    def _files(self, run: RunFolder, best: Best) -> None:
        files = [BEST_CONFIG]
        if (run.path / CHALLENGER_CONFIG).exists():
            files.append(CHALLENGER_CONFIG)
        files += [f"{name}/" for name in (BEST_CHECKPOINT, SOUP) if (run.path / name).exists()]
        files += ["report.html", "trials.csv"]
        self.say(f"In {run.path}: {', '.join(files)}")
        trial_dir = run.trial_dir(run.record.trials[best.trial])
        if run.spec.command and any(trial_dir.glob("*")):
            self.say(f"The winner's own files: {trial_dir}")
        words = ("train", run.path / BEST_CONFIG) if run.spec.task else ("export", run.path, "--to", "yaml")
        self.say(f"Next: {command_here(*words)}")

    def _first_failure(self, run: RunFolder) -> None:
        failed = next((trial for trial in run.record.trials if trial.state == "failed"), None)
        if failed and run.log(failed).exists():
            log = run.log(failed).read_bytes()[-20_000:].decode(errors="replace")
            last_attempt = log.rpartition(f"[tuner] {failed.label}: starts")[2].splitlines()[1:]
            self.say("\n".join([f"The end of {run.log(failed)}:", *last_attempt[-30:]]))
            self.say("Once that is mended, the same command goes on.")
