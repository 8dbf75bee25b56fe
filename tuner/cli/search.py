"""`tuner run`: from a space file to a finished run folder."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from tuner.errors import Interrupted, SettingError
from tuner.files import locked
from tuner.result import Result
from tuner.runtime import cluster, function, preflight
from tuner.runtime.environment import on_signals
from tuner.search.folder import RunFolder, foreign_trials
from tuner.search.record import Trial
from tuner.space.load import Space, load_space
from tuner.views import text


def load(source: str | os.PathLike[str] | Mapping[str, Any], trials: int | None, overrides: Mapping[str, Any]) -> Space:
    return load_space(source, {**overrides, **({} if trials is None else {"search.trials": trials})})


def _check_machine(space: Space) -> None:
    resources = space.spec.resources
    if resources.gpus or resources.cpus > 1 or resources.workers > 1:  # else any machine will do, and Ray can wait
        preflight.check_resources(resources, [cluster.local_resources()], "this machine")


def _check(space: Space, is_local: bool, console: Console, preload: Iterable[str] = ()) -> list[Trial]:
    """Refuse bad input. Returns the trials of `warm_start`, which it had to read."""
    function.refuse_while_importing()
    for note in space.notes:
        console.print(text.printable(f"Note: {note}"))
    with space.document.blame():
        foreign = foreign_trials(space)
        for note in preflight.check(space, is_local, preload):
            console.print(text.printable(f"Note: {note}"))
    return foreign


def dry_run(space: Space, address: str | None) -> None:
    from tuner.views.dry_run import describe

    console, is_local = text.console(), cluster.chosen_address(address) is None
    _check(space, is_local, console)
    console.print(describe(space.spec))
    try:
        if is_local:
            _check_machine(space)
    except SettingError as error:
        console.print(text.printable(f"Warning: {space.document.place(error.path)}: {error}"))


def search(space: Space, out: Path, address: str | None, dashboard: bool, quiet: bool) -> Result:
    console, address = text.console(quiet=quiet), cluster.chosen_address(address)
    with on_signals():
        if is_local := address is None and not cluster.is_running():
            with space.document.blame():
                _check_machine(space)
        foreign = _check(space, is_local, console, preload=("tuner.search.search", "ray", "ray.tune"))
        with locked(out):
            return _search(space, RunFolder.begin(out, space), foreign, address, dashboard, console)


def _search(
    space: Space, run: RunFolder, foreign: list[Trial], address: str | None, dashboard: bool, console: Console
) -> Result:
    from tuner.runtime.keeper import Keeper
    from tuner.runtime.launch import launch
    from tuner.search.search import Search
    from tuner.views import terminal
    from tuner.views.outputs import Outputs

    with space.document.blame():
        keeper = Keeper(run)
    outputs, progress = Outputs(run, keeper.publish), terminal.Progress(run, console)
    if run.record.trials:
        console.print(text.printable(f"Going on with {run.path}: {terminal.tally(run, is_live=False)}"))
    decisions = Search(run.spec, run.record, foreign, lambda name: name in keeper.stored)

    def on_ready(ray: cluster.Cluster) -> None:
        if ray.dashboard:
            token = f"  (its token: cat {ray.token_file})" if ray.token_file else ""
            console.print(f"Ray dashboard: {ray.dashboard}{token}")
            console.print(f"Trials in it: {ray.trials_page}")
            if ray.metrics:
                console.print(f"Prometheus metrics: {ray.metrics}")
        elif dashboard and ray.is_local:
            console.print("The Ray dashboard did not start. The search goes on without it.")

    def tick() -> None:
        outputs.tick()
        progress.tick()

    try:
        if decisions.has_work():
            console.print(text.printable(f"{'Joining' if address else 'Starting'} Ray. Results go to {run.path}"))
            with progress.shown():
                launch(space, decisions, keeper, address, dashboard, on_ready, tick)
            keeper.sweep()
    except Interrupted:
        # From the file: a signal may have come between writing an event and acting on it.
        saved = RunFolder.read(run.path)
        Outputs(saved, keeper.publish).finish()
        console.print(f"Stopped at {terminal.tally(saved, is_live=False)}. The same command goes on from here.")
        raise
    result = outputs.finish()
    if reason := decisions.gave_up():
        console.print(f"The search stopped early: {reason}.")
    terminal.closing(run, result, console)
    return result
