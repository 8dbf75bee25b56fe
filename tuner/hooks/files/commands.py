"""Let the tools that a Python program starts see the trial's files, as far as their command lines show.

A shell script's own commands, and whatever a tool writes that its command line does not name, pass the overlay by.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
from typing import Any

from .. import program
from . import paths

_IN_PYTHON = ("rm", "cp", "mv")
_STAND_IN = [sys.executable, os.path.join(os.path.dirname(os.path.dirname(__file__)), "startup", "tuner_coreutils.py")]
_TOKEN = re.compile(r"""(?:'[^']*'|"[^"]*"|\\.|[^\s"'<>|;&=()\\])+|>>|[>|;&\n(]""")


def start(original: Any, process: Any, args: Any, *rest: Any, **options: Any) -> None:
    if not options.get("cwd") and (options.get("shell") or not isinstance(args, str)):
        with paths.unhooked():
            args = for_the_trial(args)
    original(process, args, *rest, **options)


def for_the_trial(command: Any) -> Any:
    """Return a shell's line or a list of words, with the trial's version of each file."""
    if program.writes_freely():
        return command
    if isinstance(command, str):
        return _line(command)
    if not isinstance(command, (list, tuple)) or not command:
        return command
    return [*_STAND_IN, *command] if command[0] in _IN_PYTHON else [_to_read(word) for word in command]


def _line(line: str) -> str:
    tool = before = ""

    def replace(match: re.Match[str]) -> str:
        nonlocal tool, before
        token = match[0]
        redirection, before = before, token
        if token in "|;&\n(":
            tool = ""
            return token
        if token in (">", ">>") or re.search(r"[$`*?~{]", token):  # which the shell has yet to expand
            return token
        word = next(iter(shlex.split(token)), "")
        is_the_tool = not tool
        if is_the_tool:
            tool = word
        if is_the_tool and word in _IN_PYTHON:
            return shlex.join([*_STAND_IN, word])
        if redirection in (">", ">>"):
            own = paths.to_open(word, "w" if redirection == ">" else "a")
        else:
            own = word if tool in _IN_PYTHON else _to_read(word)
        return token if own == word else shlex.quote(own)

    try:
        return _TOKEN.sub(replace, line)
    except (OSError, ValueError):  # the shell then says what is wrong
        return line


def _to_read(word: Any) -> Any:
    name = paths.in_view(word)
    if name is None:
        return word
    own = paths.view.own(name)
    if name in paths.view.outputs and os.path.isdir(own) and os.listdir(own):
        return own
    found = paths.to_open(word, "r")
    return found if found == own and os.path.exists(own) else word
