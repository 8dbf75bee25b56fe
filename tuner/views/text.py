"""Formats values for people to read, and makes a console that prints users' text literally."""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _Unfailing:
    """Wraps standard output, so that a search goes on when its reader, its terminal or its disk is gone."""

    def __init__(self) -> None:
        self._stream = sys.stdout  # a live table replaces `sys.stdout`, with something that rich would write past

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except (OSError, ValueError):
            with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())  # or Python's last flush would change the exit code
        return len(text)

    def flush(self) -> None:
        """Do nothing, since `write` has already flushed."""


def console(stderr: bool = False, quiet: bool = False, outlives_reader: bool = False) -> Console:
    file: Any = _Unfailing() if outlives_reader and sys.stdout else None
    made = Console(file=file, stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 250  # a file has no edge to fold a table at
    return made


def printable(text: str) -> str:
    """Escape control codes, so that the terminal shows them instead of obeying them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def settings(params: Mapping[str, Any]) -> str:
    return " ".join(f"{printable(key)}={show(value)}" for key, value in params.items())


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02d}m"
    return f"{minutes}m {rest:02d}s" if minutes else f"{rest}s"


def count(number: float, noun: str) -> str:
    plural = "" if number == 1 else "s"
    return f"{number:,.0f} {noun}{plural}"


def command(*words: object) -> str:
    return shlex.join(["tuner", *map(str, words)])


def command_here(*words: object) -> str:
    """Return the command as it must be typed in the user's shell, whose PATH lacks `tuner` after `make demo`."""
    script = Path(sysconfig.get_path("scripts"), "tuner")
    if shutil.which("tuner") or not script.exists():
        return command(*words)
    is_below = Path.cwd() in script.parents[1:]
    return shlex.join(map(str, [script.relative_to(Path.cwd()) if is_below else script, *words]))
