"""What a language model learns from: running text, records, prompts with responses, and chats."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.files import read_lines, read_text
from tuner.space.document import Settings
from tuner.training.data.arrow import arrow_records, is_arrow
from tuner.training.data.source import Dataset
from tuner.training.data.tables import NoHeaderError, Record, json_records, read_records

_PIECE = 2**16  # characters. A tokenizer takes some 200 bytes for each that it is given at once
_CONTEXT = 32
# Where no tokenizer joins the two sides: between words, after a single line end, or before Chinese punctuation.
_SEAM = re.compile(r"(?<=\w)(?= \w|[，。、])|(?<=\S\n)(?=\w)")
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
        """Parts that are small enough to tokenize, each after a little of what comes before it.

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
        yield Text(read_text(Path(str(source))), is_record=False)
        return
    for record in records:
        try:
            if example := _example(record, columns):
                yield example
        except InputError as error:
            yield Fault(str(error))


def _records(source: Dataset | str, role: str, columns: Columns) -> Iterable[Record] | None:
    """None for running text."""
    if is_arrow(source):
        return arrow_records(source, role)
    path = Path(str(source))
    if path.suffix.lower() in (".jsonl", ".json", ".ndjson"):
        return json_records(path, read_lines(path))
    named = columns.model_dump(exclude_none=True).values()
    if named or path.suffix.lower() in (".csv", ".tsv"):
        try:
            return read_records(path, [[name] for name in named] or [["text", "response", "completion"]])
        except NoHeaderError:
            if named:
                raise
    return None


def _example(record: Record, columns: Columns) -> Example | None:
    """Columns that the user named go first. Else a chat does, since a dataset often has its text as well."""
    is_named = columns != Columns()
    messages = [columns.messages] if columns.messages else ["messages", "conversations"]
    response = [columns.response] if columns.response else ["response", "completion"]
    if columns.messages or (not is_named and record.get(*messages)):
        return _chat(record, record.get(*messages), messages)
    if columns.response or columns.prompt or (not is_named and record.get(*response) is not None):
        return _pair(record, columns.prompt or "prompt", response)
    text = columns.text or "text"
    if not record.has(text):
        if not is_named and record.has(*response):
            raise InputError(f"{record.place}: the response is empty")
        needs = f"`{text}`" if is_named else "`text`, `messages`, or `prompt` and `response`"
        raise InputError(f"{record.place}: needs {needs}. It has {', '.join(record.cells)}; see data.columns")
    body = record.get(text) or ""
    if not isinstance(body, str):
        raise InputError(f"{record.place}: `{text}` must be text, but is {body!r:.40}")
    return Text(body, is_record=True) if body.strip() else None  # a corpus of lines has empty ones


def _pair(record: Record, prompt_name: str, response_names: list[str]) -> Pair | Chat:
    for what, names in {"prompt": [prompt_name], "response": response_names}.items():
        if not record.has(*names):
            raise InputError(record.lacking(what, names))
    prompt = record.get(prompt_name) or ""
    response = record.get(*response_names) or ""
    if isinstance(prompt, list) and isinstance(response, list):  # a chat in two halves
        return _chat(record, prompt + response, response_names)
    if not isinstance(prompt, str) or not isinstance(response, str):
        raise InputError(f"{record.place}: the prompt and the response must both be text")
    if not response.strip():
        raise InputError(f"{record.place}: the response is empty")
    return Pair(record.place, prompt, response)


def _chat(record: Record, turns: Any, names: list[str]) -> Chat:
    if not record.has(*names):
        raise InputError(record.lacking("messages", names))
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError(f'{record.place}: {names[0]} must be a list of {{"role": ..., "content": ...}}')
    messages = []
    for number, turn in enumerate(turns, 1):
        # Arrow gives each turn the keys of all turns, with null in those that it lacked.
        message = {key: value for key, value in turn.items() if value is not None}
        if "from" in message and "value" in message:
            message = {"role": message["from"], "content": message["value"]}
        if not isinstance(message.get("role"), str) or not message.keys() & {"content", "tool_calls"}:
            raise InputError(f"{record.place}: turn {number} needs a `role` and a `content`")
        messages.append({"content": ""} | message | {"role": _SHAREGPT_ROLES.get(message["role"], message["role"])})
    if not any(message["role"] == "assistant" for message in messages):
        raise InputError(f"{record.place}: no turn has the role `assistant`, so there is nothing to learn")
    return Chat(record.place, messages, record.get("tools"))
