"""Find the flags that a script takes, and those that its command gives."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import libcst as cst

from tuner.trainers.export.script.source import COMPUTED, Script, keyword_of, positionals_of

_DECLARES = "add_argument|option"  # in argparse and click
_NAMES_A_FILE_OF_FLAGS = re.compile(r"@.*|.*\.ya?ml|--(config|.*args_file)")


@dataclass(frozen=True)
class Option:
    call: cst.Call
    name: str
    flags: list[str]


@dataclass(frozen=True)
class Given:
    flag: str
    value: Any
    """A number, or else `COMPUTED`."""


def options_in(script: Script) -> list[Option]:
    found = []
    for call in script.calls(_DECLARES):
        words = [word for word in map(script.literal, positionals_of(call)) if isinstance(word, str)]
        flags = sorted((word for word in words if word.startswith("-")), key=lambda flag: not flag.startswith("--"))
        names = [word for word in words if word not in flags] + flags
        if destination := keyword_of(call, "dest"):
            found.append(Option(call, str(script.literal(destination)), flags))
        elif names:
            found.append(Option(call, names[0].lstrip("-").replace("-", "_"), flags))
    return found


def flags_for(name: str) -> list[str]:
    return [f"--{name}", f"--{name.replace('_', '-')}"]


class Command:
    def __init__(self, words: list[str], script: str) -> None:
        self._words = re.split(r"""[\s='"]+""", " ".join(words))  # also those inside `sh -c "..."`
        name = re.compile(rf"(.*[/.])?{re.escape(PurePath(script).stem)}(\.py)?")
        start = next((index for index, word in enumerate(self._words) if name.fullmatch(word)), None)
        self._words = self._words[start:]
        self.shows_all_flags = start is not None and not any(map(_NAMES_A_FILE_OF_FLAGS.fullmatch, self._words))
        """Whether no launcher and no file can give the script more of them."""

    def given(self, flags: list[str]) -> Given | None:
        """Return the last of these flags in the command. argparse also takes the start of a long one."""
        found = None
        for word, value in zip(self._words, [*self._words[1:], ""], strict=True):
            is_cut_short = len(word) > len("--") and any(flag.startswith(word) for flag in flags)
            if word in flags:
                found = Given(word, _number(value))
            elif is_cut_short and not found:  # which may be another option's whole name
                found = Given(word, COMPUTED)
        return found


def _number(word: str) -> Any:
    try:
        return int(word) if word.isdecimal() else float(word)
    except ValueError:
        return COMPUTED
