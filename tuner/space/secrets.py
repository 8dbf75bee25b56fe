"""Find the tokens and passwords in settings, and put a mark in their place.

A run folder holds only marked settings, so nothing that is stored, shown or compared can depend on a secret.
The real values are put back for the trials, and for the config that the user takes away.
"""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import Any

from tuner.errors import SettingError, TunerError

MARK = "<hidden-by-tuner>"

_SHORTEST = 4
_SERVICES = "hub|hf|huggingface|wandb|mlflow|tracking|comet|neptune|swanlab|openai|github|gh|gitlab|slack"
# Most names that end in `token` or `key` are ordinary, as eos_token and text_key are.
_SECRET_NAME = re.compile(
    r"(.*_)?(password|passwd|passphrase|secret|apikey"
    rf"|({_SERVICES}|api|access|auth|bearer|refresh|secret)_(token|key)|(private|account)_key|session_token)"
)
_NO_SECRET = re.compile(
    r"(?i:true|false|none|null|auto|empty)"
    r"|<.*>|\[.*\]"  # a tokenizer's marker, or a blank to fill in
    r"|.*\$\{.*|\$[A-Z_][A-Z0-9_]*"  # a reference
)
_MORE_THAN_A_WORD = re.compile(r"(?=.*\d)[\w.~+/=-]{12,}|[\w.~+/=-]{20,}")  # as `token: wordpiece` is not
_RANDOM = re.compile(r"(?![A-Za-z]{16}|\d{16})[A-Za-z\d]{16}")
_UNMISTAKABLE = re.compile(
    r"\bhf_(?!([A-Z][a-z]{2,}\d*)+[A-Z]{0,3}\b)[A-Za-z\d]{20,}\b"  # but not hf_AutoModelForCausalLM
    r"|\b(gh[pousr]_|sk-)[A-Za-z\d]{32,}"
    r"|\b(github_pat_|glpat-|sk-proj-|sk-ant-|wandb_v1_)[\w-]{20,}"
)
_IN_AN_ADDRESS = re.compile(r"(://[^\s/:@]*:)([^\s/@]+)(?=@)")
_NAME = r"(?<![\w.-])(?P<name>[\w.-]*(?i:token|key|secret|password|passwd|passphrase))"
_VALUE = r"""(?P<quote>["'])?(?P<value>(?(quote)(?:(?!(?P=quote)).)+|(?:(?![&,;]\w+[=:])[^\s"'])+))"""
_IN_A_COMMAND = re.compile(rf"""(?P<flag>(?=--))?{_NAME}(=|["']: *|(?(flag) +(?!-)|(?!))){_VALUE}""")
_IN_A_FILE = re.compile(rf"{_NAME}: *{_VALUE}")


def found_in(settings: Any) -> set[str]:
    """Return the secrets in nested settings."""
    found: set[str] = set()
    _Hider(found.add).hide(settings)
    return found


def found_in_file(text: str) -> set[str]:
    """Return the secrets in a file's text, which may be invalid, or hold one in a comment."""
    found = found_in(text)
    for match in _IN_A_FILE.finditer(text):
        if _is_secret(match["name"], match["value"]):
            found.add(match["value"])
    values = {value.rstrip(",}]") for value in found}
    return {value for value in values if not re.fullmatch(r"[a-z]*|.{,3}", value)}  # a comment's prose is none


def found_in_code(source: str) -> set[str]:
    """Return the tokens that are written into a script. What merely names one, as `args.hub_token` does, is none."""
    return set(filter(_RANDOM.search, found_in(source)))


def hidden(settings: Any, known: Collection[str] = ()) -> Any:
    """Return a copy of nested settings with the mark for each secret. `known` are secrets found elsewhere."""
    tokens = [value for value in {*known, *found_in(settings)} if _RANDOM.search(value)]
    return _Hider(copies=tokens).hide(settings)


def hidden_in_file(text: str, found: Collection[str]) -> str:
    for value in sorted(found, key=len, reverse=True):
        text = re.sub(rf"(?<![\w-]){re.escape(value)}(?![\w-])", MARK, text)
    return masked(text, found)  # where it is escaped or folded


def restored(settings: Any, source: Any) -> Any:
    """Return a copy of marked settings, with the value that `source` has in the place of each mark."""
    if isinstance(settings, dict) and isinstance(source, dict):
        by_text = {str(key): value for key, value in source.items()}  # as JSON has turned numbers into text
        return {key: restored(value, by_text.get(str(key))) for key, value in settings.items()}
    if isinstance(settings, list) and isinstance(source, list) and len(settings) == len(source):
        return list(map(restored, settings, source))
    if isinstance(settings, str) and MARK in settings and source is not None:
        return source
    return settings


def without_marks(settings: dict[Any, Any]) -> dict[Any, Any]:
    """Return the settings without those that hold a mark."""
    kept = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            kept[key] = without_marks(value)
        elif MARK not in str(value):
            kept[key] = value
    return kept


def masked(text: str, found: Collection[str]) -> str:
    """Put stars over these secrets in a message, even where they are escaped or cut short."""
    if not found:
        return text
    from tuner.masking import Masker  # which loads numpy

    return Masker({}, found).mask(text)


@contextlib.contextmanager
def masked_in_errors(find: Callable[[], Collection[str]]) -> Iterator[None]:
    """Mask the secrets that `find` returns in an error of the block, and drop its causes, which --verbose shows."""
    try:
        yield
    except TunerError as error:
        if found := {*find(), *found_in(str(error))}:
            error.args = tuple(masked(part, found) if isinstance(part, str) else part for part in error.args)
            if isinstance(error, SettingError):
                error.problem = masked(error.problem, found)
            error.__cause__ = error.__context__ = None
        raise


class _Hider:
    def __init__(self, on_secret: Callable[[str], None] = lambda value: None, copies: Collection[str] = ()) -> None:
        """Hide what a name or a shape shows to be secret, and the `copies` wherever they stand."""
        self._on_secret = on_secret
        self._copies = sorted(copies, key=len, reverse=True)

    def hide(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.hide(inner, f"{name}.{key}") for key, inner in value.items()}
        if isinstance(value, list):
            return [self.hide(word, _flag_of(word, before) or name) for before, word in pairwise([None, *value])]
        if type(value) in (str, int) and _is_secret(name, str(value)):
            return self._mark(str(value))
        if isinstance(value, str):
            return self._hide_inside(value)
        return value

    def _hide_inside(self, text: str) -> str:
        text = _IN_A_COMMAND.sub(self._hide_assigned, text)
        text = _IN_AN_ADDRESS.sub(self._hide_password, text)
        text = _UNMISTAKABLE.sub(lambda match: self._mark(match[0]), text)
        for value in self._copies:
            text = text.replace(value, MARK)
        return text

    def _hide_assigned(self, match: re.Match[str]) -> str:
        if not _is_secret(match["name"], match["value"]):
            return match[0]
        return match[0].removesuffix(match["value"]) + self._mark(match["value"])

    def _hide_password(self, match: re.Match[str]) -> str:
        return match[1] + self._mark(match[2]) if _is_secret("password", match[2]) else match[0]

    def _mark(self, secret: str) -> str:
        self._on_secret(secret)
        return MARK


def _flag_of(word: Any, before: Any) -> str | None:
    """Return the word before this one, if that is a flag and this is its value."""
    is_value = not str(word).startswith("--")
    return str(before) if is_value and re.fullmatch(r"--[\w.-]+", str(before)) else None


def _is_secret(name: str, value: str) -> bool:
    """Judge a value by its name, which is a dotted key, a flag or a variable."""
    if len(value) < _SHORTEST or _NO_SECRET.fullmatch(value):
        return False
    words = re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _SECRET_NAME.fullmatch(words):
        return True
    if name.lstrip("-").rpartition(".")[2].lower() == "token":
        return bool(_MORE_THAN_A_WORD.fullmatch(value))
    return words.endswith("_token") and bool(_RANDOM.search(value))
