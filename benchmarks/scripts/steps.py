"""What a user does with a script, step by step, and what must hold after each step."""

import math
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import tuner
from benchmarks.scripts.originals import COMMANDS
from benchmarks.scripts.project import Miss, Project
from tuner.result import Result, TrialResult

STEPS = ("alone", "init", "run", "export")
_PLAIN_COMMAND = "python train.py"
_TOLERANCE = 0.02  # a schedule's peak may fall between two updates


class Case:
    def __init__(self, name: str, scratch: Path, python: str | None) -> None:
        """`scratch` holds the `inputs`. `python` runs the script, if tuner's own does not."""
        self._folder = scratch / name
        self._inputs = scratch / "inputs"
        self._script = (Path(__file__).parent / "cases" / f"{name}.py").read_bytes()
        self._command = COMMANDS.get(name, _PLAIN_COMMAND)
        if python:
            self._command = self._command.replace("python", shlex.quote(python), 1)
        self._project = Project(self._folder, self._inputs, self._script)

    def take_steps(self, trainings: str) -> Iterator[str]:
        """Yield a few words on each of the `STEPS`, or raise `Miss` at the first that fails."""
        project = self._project
        project.run("alone", self._command)
        own_rates = project.rates("alone")
        if not own_rates:
            raise Miss("No optimizer has stepped.")
        last = max(own_rates)  # the training whose model the script ends with
        before = project.digests()
        yield f"{own_rates[last]:.2g}"

        flags = [] if self._command == _PLAIN_COMMAND else ["--command", self._command]
        project.tuner("init", "init", "--from", "train.py", *flags)
        _check_files(project, before)
        yield "yes"

        project.tuner("run", "run", "space.yaml", "--trainings", trainings, "--no-dashboard")
        _check_files(project, before)
        result = tuner.load_result(project.path / "runs" / "space")
        if result.best is None:
            raise Miss(f"The search has no answer: {result.conclusion}")
        others = self._trials_at_other_rates(result, last, own_rates[last])
        rates = ", ".join(f"{_rate_of(trial):.2g}" for trial in others)
        if added := {Path(name).parts[0] for name in project.digests().keys() - before.keys()}:
            rates += f" (new files in {', '.join(sorted(added))})"
        yield rates

        exported = self._export(min(others, key=lambda trial: trial.trial != result.best.trial), last)
        _check_files(project, before)
        yield exported

    def _trials_at_other_rates(self, result: Result, training: int, own_rate: float) -> list[TrialResult]:
        """Return the scored trials that were seen to reach the rate on their record, where that is not the script's."""
        others = []
        for trial in result.trials:
            if trial.state == "failed":
                raise Miss(f"Trial {trial.trial} failed: {trial.reason}")
            if trial.value is None or (result.baseline and trial.trial == result.baseline.trial):
                continue
            seen = self._project.rates("run", f"trial_{trial.trial:04d}").get(training, 0)
            if _is_near(seen, _rate_of(trial)):
                if not _is_near(seen, own_rate):
                    others.append(trial)
            elif trial.state == "completed" or seen > _rate_of(trial):  # any other may have ended in its warmup
                raise Miss(
                    f"Trial {trial.trial} is on record at {_rate_of(trial):.3g}, "
                    f"but the script's last training reached {seen:.3g} in it."
                )
        if not others:
            raise Miss(f"No trial was seen to train at another rate than the script's {own_rate:.3g}.")
        return others

    def _export(self, trial: TrialResult, training: int) -> str:
        """Export a trial, and see that the new script trains at its rate, or that the rate to give it is named."""
        words = ["export", "runs/space", "--into", "train.py", "--trial", str(trial.trial)]
        script = self._project.tuner("export", *words)
        seen = 0.0
        if script != self._script:
            tuned = Project(self._folder / "tuned", self._inputs, script)
            tuned.run("tuned", self._command)
            seen = tuned.rates("tuned").get(training, 0)
        if _is_near(seen, _rate_of(trial)):
            return "in place"
        if _names(self._project.printed("export").removeprefix(script.decode()), _rate_of(trial)):
            return "named"
        raise Miss(f"The export neither trains at {_rate_of(trial):.3g} nor names that rate.")


def _check_files(project: Project, before: dict[str, str]) -> None:
    now = project.digests()
    if changed := [name for name in before if now.get(name) != before[name]]:
        raise Miss(f"The user's files have changed: {', '.join(sorted(changed))}")


def _rate_of(trial: TrialResult) -> float:
    return trial.params["learning_rate"]


def _is_near(rate: float, other: float) -> bool:
    return math.isclose(rate, other, rel_tol=_TOLERANCE)


def _names(notes: str, rate: float) -> bool:
    numbers = re.findall(r"\d+(?:\.\d+)?(?:e-?\d+)?", notes)
    return any(_is_near(float(number), rate) for number in numbers)
