"""Reads what a language model learns from: running text, records, prompts with responses, and chats."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.files import read_lines, read_text
from tuner.space.document import Settings
from tuner.training.data.arrow import arrow_records, is_arrow
from tuner.training.data.source import Dataset, name_of
from tuner.training.data.tables import NoHeaderError, TableRow, json_records, read_records

_PIECE = 2**16  # characters. A tokenizer takes some 200 bytes for each that it is given at once
_CONTEXT = 32
# Where no tokenizer joins the two sides: between words, after a single line end, or before Chinese punctuation.
_SEAM = re.compile(r"(?<=\w)(?= \w|[，。、])|(?<=\S\n)(?=\w)")
_JSON = (".jsonl", ".json", ".ndjson")
_TABLES = (".csv", ".tsv")
_RESPONSES = ["response", "completion"]
_MESSAGES = ["messages", "conversations"]
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}


class Columns(Settings):
    text: str | None = None
    prompt: str | None = None
    response: str | None = None
    messages: str | None = None


@dataclass(frozen=True)
class Text:
    body: str
    is_record: bool
    """A record ends with the end-of-text token; running text does not."""

    def pieces(self) -> Iterator[tuple[str, str]]:
        """Yield (context, part) pairs. Each part is small enough to tokenize, and its context is the text just before.

        Without that context, a tokenizer that puts a space before a text would put one before each part.
        """
        start = 0
        context = ""
        while start < len(self.body):
            seam = _SEAM.search(self.body, start + _PIECE, start + 2 * _PIECE)
            end = seam.start() if seam else start + 2 * _PIECE
            yield context, self.body[start:end]
            context = self.body[end - _CONTEXT : end] if seam else ""
            start = end


@dataclass(frozen=True)
class Pair:
    place: str
    prompt: str
    response: str


@dataclass(frozen=True)
class Chat:
    place: str
    messages: list[dict[str, Any]]
    tools: Any


@dataclass(frozen=True)
class Fault:
    """A row that cannot be used."""

    message: str


Example = Text | Pair | Chat | Fault


def read_examples(source: Dataset | str, role: str, columns: Columns) -> Iterator[Example]:
    records = _records(source, role, columns)
    if records is None:
        yield Text(read_text(Path(name_of(source))), is_record=False)
        return
    for record in records:
        try:
            if example := _READERS[_form_of(record, columns)](record, columns):
                yield example
        except InputError as error:
            yield Fault(str(error))


def reading_notes(source: Dataset | str, role: str, columns: Columns) -> list[str]:
    """Return notes on a source that the user may have meant to be read in another way."""
    if not is_arrow(source) and Path(name_of(source)).suffix.lower() not in (*_JSON, *_TABLES):
        return []
    records = _records(source, role, columns)
    if records is None:
        return [f"{source} is read as plain text, as no column is called text. To read rows, set data.columns."]
    first = next(iter(records), None)
    if first and columns == Columns() and _form_of(first, columns) == "text" and first.get(*_MESSAGES, "completion"):
        return [f"{first.place} is read by its `text`, which is all in the loss. For another column, set data.columns."]
    return []


def _records(source: Dataset | str, role: str, columns: Columns) -> Iterable[TableRow] | None:
    """Return the source's rows, or None if it is running text."""
    if is_arrow(source):
        return arrow_records(source, role)
    path = Path(name_of(source))
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, or for a dataset write {{dataset: {path.name}}}.")
    if path.suffix.lower() in _JSON:
        return json_records(path, read_lines(path))
    if named := columns.model_dump(exclude_none=True).values():
        return read_records(path, [[name] for name in named])
    if path.suffix.lower() in _TABLES:
        with contextlib.suppress(NoHeaderError):
            return read_records(path, [["text", *_RESPONSES, *_MESSAGES]], title_rows=0)
    return None


def _form_of(record: TableRow, columns: Columns) -> str:
    """Return the row's form (text, pair or messages), from the columns the user named or else the first filled one."""
    named = {"messages": columns.messages, "pair": columns.prompt or columns.response, "text": columns.text}
    if any(named.values()):
        return next(form for form, name in named.items() if name)
    usual = [("pair", ["response"]), ("text", ["text"]), ("messages", _MESSAGES), ("pair", _RESPONSES)]
    filled = [form for form, names in usual if record.get(*names) is not None]
    present = [form for form, names in usual if record.has(*names)]
    return next(iter(filled + present), "text")


def _text(record: TableRow, columns: Columns) -> Text | None:
    name = columns.text or "text"
    if not record.has(name):
        needs = f"`{name}`" if columns.text else "`text`, `messages`, or `prompt` and `response`"
        raise InputError(f"{record.place}: needs {needs}. It has {', '.join(record.cells)}; see data.columns")
    body = record.get(name) or ""
    if not isinstance(body, str):
        raise InputError(f"{record.place}: `{name}` must be text, but is {body!r:.40}")
    return Text(body, is_record=True) if body.strip() else None  # a corpus of lines has empty ones


def _pair(record: TableRow, columns: Columns) -> Pair | Chat:
    prompts = [columns.prompt or "prompt"]
    responses = [columns.response] if columns.response else _RESPONSES
    for what, names in {"prompt": prompts, "response": responses}.items():
        if not record.has(*names):
            raise InputError(record.lacking(what, names))
    prompt = record.get(*prompts) or ""
    response = record.get(*responses) or ""
    if isinstance(prompt, list) and isinstance(response, list):  # a chat in two halves
        return _checked_chat(record, prompt + response)
    if not isinstance(prompt, str) or not isinstance(response, str):
        raise InputError(f"{record.place}: the prompt and the response must both be text")
    if not response.strip():
        raise InputError(f"{record.place}: the response is empty")
    return Pair(record.place, prompt, response)


def _chat(record: TableRow, columns: Columns) -> Chat:
    names = [columns.messages] if columns.messages else _MESSAGES
    if not record.has(*names):
        raise InputError(record.lacking("messages", names))
    return _checked_chat(record, _unquoted(record.get(*names)))


_READERS: dict[str, Callable[[TableRow, Columns], Example | None]] = {"text": _text, "pair": _pair, "messages": _chat}


def _unquoted(cell: Any) -> Any:
    """Parse the cell as JSON if it is JSON, since a table may hold a list as text."""
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(cell)
    return cell


def _checked_chat(record: TableRow, turns: Any) -> Chat:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError(f'{record.place}: messages must be a list of {{"role": ..., "content": ...}}')
    messages = [_message(turn, f"{record.place}: turn {number}") for number, turn in enumerate(turns, 1)]
    if not any(message["role"] == "assistant" for message in messages):
        raise InputError(f"{record.place}: no turn has the role `assistant`, so there is nothing to learn")
    return Chat(record.place, messages, _unquoted(record.get("tools")))


def _message(turn: dict[str, Any], place: str) -> dict[str, Any]:
    # Arrow gives each turn the keys of all turns, with null in those that it lacked.
    message = {key: value for key, value in turn.items() if value is not None}
    if "from" in message and "value" in message:
        message = {"role": message["from"], "content": message["value"]}
    if not isinstance(message.get("role"), str) or not message.keys() & {"content", "tool_calls"}:
        raise InputError(f"{place} needs a `role` and a `content`")
    content = message.get("content", "")
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = "".join(part["text"] for part in content)  # most templates would print the list itself
    if not isinstance(content, str):
        raise InputError(f"{place} has content that is not text")
    role = message["role"].strip().lower()
    return message | {"role": _SHAREGPT_ROLES.get(role, role), "content": content}


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
