"""Define the commands and their flags.

Each imports what it needs when it runs, so that --help is quick.
"""

import contextlib
import dataclasses
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand, TyperOption

from tuner.errors import InputError, Interrupted, TunerError
from tuner.files import refuse_existing, strict_json, write_new
from tuner.lock import is_locked
from tuner.run import Options, dry_run, run_search

app = typer.Typer(
    help="Tune learning rate, warmup, decay and clipping for speech, translation and language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_TEMPLATES = (
    "quickstart, own_function, own_command, whisper, whisper_lora, translation, pretrained_translation, "
    "language_model or chat_lora. `slurm` writes a batch script."
)
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, by its dotted path from the file's root."),
]
AcceptChanges = Annotated[
    bool, typer.Option("--accept-changes", help="Go on although the code or the data has changed: it is harmless.")
]


class _ListsTrainers(TyperCommand):
    """A command whose help lists trainers. The registry is slow to import, so only that help reads it."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from tuner.trainers import registry
        from tuner.trainers.export.best_config import formats

        titles = [trainer.title for trainer in registry.TRAINERS if trainer.starter]
        for option in self.params:
            if isinstance(option, TyperOption) and option.help:
                option.help = option.help.format(formats=", ".join(formats()), trainers=", ".join(titles))
        super().format_help(ctx, formatter)


@contextlib.contextmanager
def _exit_code_of_signal() -> Iterator[None]:
    try:
        yield
    except Interrupted as signal:  # Typer would answer 130 to SIGTERM too
        raise typer.Exit(signal.exit_code) from None


@contextlib.contextmanager
def _full_tracebacks() -> Iterator[None]:
    """Print the full traceback of an error that would otherwise get only a message."""
    try:
        yield
    except (TunerError, OSError) as error:
        cause: BaseException | None = error
        while cause:
            cause.__suppress_context__ = False  # `raise ... from None` hid what lay behind it
            cause = cause.__cause__ or cause.__context__
        _say("".join(traceback.format_exception(error)), stderr=True)
        raise


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tuner {version('schedule-tuner')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    space: Annotated[Path, typer.Argument(metavar="SPACE", help="A space file, or a W&B sweep file.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. [default: runs/<file stem>]")] = None,
    trainings: Annotated[
        str | None, typer.Option(metavar="N", help="Spend at most this many whole trainings, on everything. Or auto.")
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="How many trials in all.")] = None,
    set_: Set = None,
    address: Annotated[str | None, typer.Option(metavar="ADDR", help="Join this Ray cluster.")] = None,
    no_dashboard: Annotated[
        bool, typer.Option("--no-dashboard", help="Start neither the live page nor the Ray dashboard.")
    ] = False,
    is_dry: Annotated[bool, typer.Option("--dry-run", help="Check the file and show the most it can cost.")] = False,
    log: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --dry-run: show which lines of this past log would be epochs."),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show full tracebacks, Ray's own output and each decision.")
    ] = False,
    accept_changes: AcceptChanges = False,
) -> None:
    """Run, resume or extend the search of a space file."""
    from tuner.space.document import parse_overrides

    with _full_tracebacks() if verbose else contextlib.nullcontext(), _exit_code_of_signal():
        overrides = parse_overrides(set_ or [])
        options = Options(
            out=out,
            trainings=None if trainings is None else parse_overrides([f"n={trainings}"], "--trainings")["n"],
            trials=trials,
            overrides=overrides,
            address=address,
            dashboard=not no_dashboard,
            verbose=verbose,
            accept_changes=accept_changes,
        )
        if log and not is_dry:
            raise InputError("--log goes with --dry-run.")
        if is_dry:
            dry_run(space, options, log)
            return
        result = run_search(space, options)
    if result.best is None:
        raise typer.Exit(1)


@app.command()
def train(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="best_config.yaml of a built-in task.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="[default: train/ in the search's run folder, or else runs/<file stem>]"),
    ] = None,
    set_: Set = None,
    accept_changes: AcceptChanges = False,
) -> None:
    """Train a built-in task once, for production. Starts no Ray."""
    from tuner.cli.train import train_from
    from tuner.space.document import parse_overrides

    with _exit_code_of_signal():
        train_from(config, out, parse_overrides(set_ or []), accept_changes)


@app.command()
def status(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders, or a folder of them.")],
    json: Annotated[bool, typer.Option("--json", help="Print the summary, `live` and `seconds_left` as JSON.")] = False,
) -> None:
    """Show the answer and the trials of a live or finished search, or compare several searches."""
    from tuner.cli.status import show_status

    show_status(runs, json)


@app.command()
def stop(
    run: Run,
    trial: Annotated[int | None, typer.Argument(metavar="[TRIAL]", help="Without it, the search finishes.")] = None,
) -> None:
    """End one trial now, or let a running search finish with the trials that it has."""
    from tuner.steering import client, requests

    request = requests.Finish() if trial is None else requests.StopTrial(trial)
    _say(client.send(run, request, "tuner stop"))


@app.command()
def add(
    run: Run,
    values: Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="Searched keys.")] = None,
    like: Annotated[
        int | None, typer.Option(metavar="TRIAL", help="Take the other keys from it. [default: the best so far]")
    ] = None,
) -> None:
    """Try this config next."""
    from tuner.space.document import parse_overrides
    from tuner.steering import client, requests

    if not values and like is None:
        raise InputError("Say what to try, as in: tuner add RUN learning_rate=3e-4")
    request = requests.Add(parse_overrides(values or [], flag=""), like)
    _say(client.send(run, request, "tuner add"))


@app.command("set")
def set_values(
    run: Run,
    values: Annotated[
        list[str],
        typer.Argument(metavar="KEY=VALUE...", help="As in search.trials=60 or space.learning_rate.high=1e-2."),
    ],
) -> None:
    """Change the budget, the concurrency or a range."""
    from tuner.space.document import parse_overrides
    from tuner.steering import client, requests

    request = requests.Set(parse_overrides(values, flag=""))
    _say(client.send(run, request, "tuner set"))


@app.command()
def serve(
    run: Run,
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="[default: 8280, or a free one]")
    ] = None,
) -> None:
    """Serve the live page of a running or finished search, until Ctrl-C."""
    from tuner.views.live.server import serve_here

    serve_here(run, port, _say)


@app.command()
def report(run: Run) -> None:
    """Write report.html again."""
    from tuner.record.folder import RunFolder
    from tuner.views.report import write_report
    from tuner.views.status import Status

    folder = RunFolder.read(run)
    _say(f"Wrote {write_report(folder, Status.of(folder, is_locked(run)))}")


@app.command(cls=_ListsTrainers)
def export(
    run: Run,
    to: Annotated[
        str | None,
        typer.Option(metavar="FORMAT", help="One of {formats}. [default: yaml, or the terms of the --into file]"),
    ] = None,
    into: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Print this script or config with the new values.")
    ] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", min=1, help="The updates of the production run.")] = None,
    trial: Annotated[int | None, typer.Option(metavar="N", help="Another trial than the winner.")] = None,
    devices: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The devices of the production run. [default: a trial's]")
    ] = None,
) -> None:
    """Print the best config in a trainer's own terms."""
    from tuner.record.folder import RunFolder
    from tuner.trainers.export.best_config import export, formats

    if to not in (None, *formats()):
        raise typer.BadParameter(f"{to!r} is not one of {', '.join(map(repr, formats()))}.", param_hint="'--to'")
    if into:
        _refuse_to_print_onto(into)
    done = export(RunFolder.read(run), to, into, steps, trial, devices)
    if isinstance(done.text, bytes):
        sys.stdout.buffer.write(done.text)
        sys.stdout.flush()
    else:
        sys.stdout.write(done.text)
    for note in done.notes:
        _say(note, stderr=True)


def _refuse_to_print_onto(file: Path) -> None:
    with contextlib.suppress(OSError):  # a missing file is named where it is read
        if os.path.samestat(os.fstat(sys.stdout.fileno()), file.stat()):
            problem = f"The output goes to {file} itself."
            if not file.stat().st_size:
                problem += " The shell emptied it before tuner started: restore it from git or your editor."
            raise InputError(f"{problem} Send the output to another file, such as {file.stem}_tuned{file.suffix}.")


@app.command()
def inspect(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A trainer's log, or its folder.")],
    json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    space: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a space file around this run.")] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="The score to judge the run by.")] = None,
    task: Annotated[
        Literal["asr", "seq2seq", "lm"] | None, typer.Option(help="With --space: write it for this built-in task.")
    ] = None,
) -> None:
    """Say what happened in a past run."""
    from tuner.trainers.inspect.diagnose import diagnose, narrate
    from tuner.trainers.inspect.logs import read_log, space_around

    if task and not space:
        raise InputError("--task says what kind of space file to write. Add --space FILE.")
    past = read_log(log)
    found = diagnose(past, metric)
    if space:
        write_new({space: space_around(past, found, task)})
    if json:
        sys.stdout.write(strict_json(dataclasses.asdict(found)))
    else:
        _say("\n".join(narrate(found)))
    if space:
        _say(f"Wrote {space}. Complete the lines marked FILL IN.", stderr=json)


@app.command(cls=_ListsTrainers)
def init(
    template: Annotated[str | None, typer.Argument(metavar="[TEMPLATE]", help=_TEMPLATES)] = None,
    from_: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Your script, or your config for one of: {trainers}."),
    ] = None,
    command: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With --from: the command that trains that file.")
    ] = None,
    no_start: Annotated[
        bool, typer.Option("--no-start", help="With a config file: guess from its keys, and do not start its trainer.")
    ] = False,
) -> None:
    """Write a space.yaml: around your own script or config, or from a commented template."""
    from tuner.cli.templates import SLURM_SCRIPT, files_of
    from tuner.views.text import Command

    if (from_ and template) or (command and not from_):
        raise InputError("Give either a template, or --from FILE with an optional --command.")
    then = Command(["run", "space.yaml"]).from_here()
    if from_:
        from tuner.cli.init import space_from
        from tuner.space import secrets

        refuse_existing([Path("space.yaml")])
        with secrets.masked_in_errors(lambda: secrets.found_in(command)):
            starter = space_from(from_, command, not no_start, lambda line: _say(line, stderr=True))
        text = "\n".join([*starter.lines, ""])
        write_new({Path("space.yaml"): text})
        shown = [text, *(f"Note: {note}" for note in starter.notes), f"Wrote space.yaml. Next: {then}"]
        _say(secrets.hidden("\n".join(shown)))  # the command may hold a token
        return
    files = files_of(template or "quickstart")
    write_new(files)
    then = f"sbatch {SLURM_SCRIPT}" if SLURM_SCRIPT in files else then
    _say(f"Wrote {' and '.join(map(str, files))}. Fill in what its comments ask for, then: {then}")


def _say(line: str, stderr: bool = False) -> None:
    from tuner.views import text

    text.console(stderr).print(text.printable(line))
