"""What `tuner run` and `tuner status` print."""

from tuner.files import is_locked
from tuner.record.folder import BEST_CHECKPOINT, BEST_CONFIG, RunFolder
from tuner.result import Best, Result
from tuner.search.crashes import crash_pattern
from tuner.views import text
from tuner.views.leaderboard import board
from tuner.views.progress import Progress
from tuner.views.text import command_here, count, printable, show


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self._console = text.console(quiet=quiet)

    def say(self, line: str) -> None:
        self._console.print(printable(line))

    def follow(self, run: RunFolder) -> Progress:
        return Progress(run, self._console)

    def status(self, run: RunFolder, result: Result) -> None:
        if is_locked(run.path):
            state = "live"
        elif all(trial.has_ended for trial in run.record.by_id.values()):
            state = "ended"
        else:
            state = "stopped; the same `tuner run` command goes on"
        self.say(f"{run.path}: {state}")
        self._console.print(board(run), soft_wrap=False)
        self.say(result.conclusion)

    def closing(self, run: RunFolder, result: Result) -> None:
        self._console.print()
        self._console.print(board(run, most=10), soft_wrap=False)
        self._console.print(f"\n{printable(result.conclusion)}", style="bold")
        if pattern := crash_pattern(run.spec, run.record.trials):
            self.say(pattern)
        if result.best is None:
            self._first_failure(run)
            return
        self._params(run, result.best)
        stopped = [trial for trial in run.record.trials if trial.state in ("pruned", "converged")]
        saved = sum(run.spec.max_epochs - trial.epochs for trial in stopped)
        self.say(f"Stopping early saved {saved:,} of {count(saved + run.record.epochs, 'epoch')}.")
        self._files(run, result.best)

    def _params(self, run: RunFolder, best: Best) -> None:
        baseline = run.record.baseline
        for key, value in best.params.items():
            was = f"   (baseline {show(baseline.params[key])})" if baseline and baseline.number != best.trial else ""
            self.say(f"  {key}: {show(value)}{was}")

    def _files(self, run: RunFolder, best: Best) -> None:
        files = [BEST_CONFIG, "report.html", "trials.csv"]
        if (run.path / BEST_CHECKPOINT).exists():
            files.insert(1, f"{BEST_CHECKPOINT}/")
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
