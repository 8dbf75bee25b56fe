"""Run the command line, and turn errors into messages and exit codes."""

import io
import sys
from collections.abc import Sequence

from tuner import collector
from tuner.errors import TunerError


def main(arguments: Sequence[str] | None = None) -> None:
    from tuner.cli.commands import app
    from tuner.views import text

    collector.not_at_exit()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character must not end a search
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="tuner")
    except (TunerError, OSError) as error:
        text.console(stderr=True).print(text.printable(f"Error: {error}"))
        sys.exit(error.exit_code if isinstance(error, TunerError) else 1)
