"""Format values for people to read, and make a console that prints users' text literally."""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _Unfailing:
    """A wrapper of standard output, so that a search goes on when its reader, its terminal or its disk is gone."""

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


class Command(NamedTuple):
    """A command for the user to run. One of `tuner`'s is given without that word."""

    words: Sequence[str | Path]
    output: Path | None = None
    """The file to which its output is redirected."""
    is_tuners: bool = True

    def from_anywhere(self) -> str:
        return self._spelt(lambda path: path.resolve())

    def from_here(self) -> str:
        here = Path.cwd()
        return self._spelt(lambda path: path.relative_to(here) if path.is_relative_to(here) else path)

    def _spelt(self, place: Callable[[Path], Path]) -> str:
        script = Path(sysconfig.get_path("scripts"), "tuner")
        is_off_the_path = script.exists() and not shutil.which("tuner") and script.parent != Path.cwd()  # `make demo`
        words = [script if is_off_the_path else "tuner", *self.words] if self.is_tuners else self.words
        line = shlex.join(str(place(word)) if isinstance(word, Path) else word for word in words)
        return f"{line} > {shlex.quote(str(place(self.output)))}" if self.output else line
