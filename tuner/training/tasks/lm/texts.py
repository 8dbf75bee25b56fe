"""Read what a language model learns from: running text, records, prompts with responses, and chats."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.files import read_lines, read_text
from tuner.space.document import Settings
from tuner.training.data.arrow import arrow_records, is_arrow
from tuner.training.data.source import Dataset, name_of
from tuner.training.data.tables import (
    JSON_SUFFIXES,
    NoHeaderError,
    TableRow,
    column_name,
    has_several_columns,
    json_records,
    read_records,
)
from tuner.training.tasks.lm.turns import ChatError, Turn, is_chat, name_results, parsed, read_tools, read_turns

_PIECE = 2**16  # characters. A tokenizer takes some 200 bytes for each that it is given at once
_CONTEXT = 32
# Where no tokenizer joins the two sides: between words, after a single line end, or before Chinese punctuation.
_SEAM = re.compile(r"(?<=\w)(?= \w|[，。、])|(?<=\S\n)(?=\w)")
_TABLES = (".csv", ".tsv")
# These are the usual names of each column.
_NAMES = {
    "text": ["text"],
    "prompt": ["prompt"],
    "response": ["response", "completion"],
    "messages": ["messages", "conversations", "conversation"],
    "instruction": ["instruction"],
    "input": ["input", "context"],
    "output": ["output", "response"],
    "system": ["system", "system_prompt"],
    "history": ["history"],
    "tools": ["tools", "functions"],
}
_COMPANIONS = ("system", "history", "tools", "instruction", "input")  # these add to a form, and the others are one
_MEDIA = ("images", "image", "videos", "video", "audios", "audio")
_NAME_THEM = "Name the row's parts in data.columns"
_OF_PREFERENCES = (
    "Training on that as text would teach the bad answers too. For DPO or KTO, write a config for TRL, "
    "and run `tuner init --from` on it."
)


class Columns(Settings):
    text: str | None = None
    prompt: str | None = None
    response: str | None = None
    messages: str | None = None
    instruction: str | None = None
    input: str | None = None
    system: str | None = None
    ignore: tuple[str, ...] = ()
    """Columns to treat as absent."""

    def names(self, column: str) -> list[str]:
        own = getattr(self, "response" if column == "output" else column, None)
        return [own] if own else _NAMES[column]

    @property
    def form(self) -> str | None:
        """Return the form of the rows, if the names that are given settle it."""
        named = {"chat": self.messages, "instruction": self.instruction, "pair": self.prompt or self.response}
        return next((form for form, name in (named | {"text": self.text}).items() if name), None)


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
    turns: list[Turn]
    tools: list[dict[str, Any]]
    is_instruction: bool = False
    """Whether it is an Alpaca row, which a model without a chat template can learn as plain text."""


@dataclass(frozen=True)
class Fault:
    """A row that cannot be used."""

    message: str


Example = Text | Pair | Chat | Fault


def read_examples(
    source: Dataset | str, role: str, columns: Columns, notes: list[str] | None = None
) -> Iterator[Example]:
    """Yield what each row holds. `notes` gets what the user should know of how the source was read."""
    notes = [] if notes is None else notes
    records = _records(source, role, columns, notes)
    if records is None:
        yield Text(read_text(Path(name_of(source)), notes=notes), is_record=False)
        return
    unread: dict[str, None] = {}
    for record in records:
        row = _Row(record, columns)
        row.refuse_preferences()
        try:
            if example := row.example():
                unread |= dict.fromkeys(row.unread())
                yield example
        except ChatError as error:
            yield Fault(f"{record.place}: {error}")
        except InputError as error:
            yield Fault(str(error))
    if unread:
        notes.append(f"These columns of {name_of(source)} are not trained on: {', '.join(unread):.200}.")


def reading_notes(source: Dataset | str, role: str, columns: Columns) -> list[str]:
    """Return notes on a source that the user may have meant to be read in another way."""
    if not is_arrow(source) and Path(name_of(source)).suffix.lower() not in (*JSON_SUFFIXES, *_TABLES):
        return []
    records = _records(source, role, columns, [])
    if records is None:
        return [f"{source} is read as plain text, as no column is called text. To read rows, set data.columns."]
    first = next(iter(records), None)
    if first is None or columns.form:
        return []
    if _Row(first, columns).form == "text" and first.get(*_NAMES["messages"], "completion"):
        return [f"{first.place} is read by its `text`, which is all in the loss. For another column, set data.columns."]
    return []


def _records(source: Dataset | str, role: str, columns: Columns, notes: list[str]) -> Iterable[TableRow] | None:
    """Return the source's rows, or None if it is running text."""
    if is_arrow(source):
        return arrow_records(source, role)
    path = Path(name_of(source))
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, or for a dataset write {{dataset: {path.name}}}.")
    if path.suffix.lower() in JSON_SUFFIXES:
        return json_records(path, read_lines(path))
    read = functools.partial(read_records, path, notes=notes, keeps_spaces=True)
    if columns.form:
        return read([[name] for name in columns.model_dump(exclude={"ignore"}).values() if name])
    is_table = path.suffix.lower() in _TABLES
    with contextlib.suppress(NoHeaderError):
        if is_table:
            return read([["text", "output", "chosen", *_NAMES["response"], *_NAMES["messages"]]], is_table=False)
    with contextlib.suppress(NoHeaderError):  # two names show a header below any title
        if is_table or _has_a_tab_at_its_start(path):
            return read([["prompt", "instruction"], ["output", *_NAMES["response"]]], is_table=is_table)
    if is_table and has_several_columns(path):
        raise InputError(
            f"{path}:1: no header names a text, or a prompt and a response. Name your columns in data.columns, "
            "as in {prompt: question, response: answer}. To train on the file as plain text, call it .txt."
        )
    return None


def _has_a_tab_at_its_start(path: Path) -> bool:
    """Whether the file may be Excel's tab-delimited text, which it saves as .txt."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return b"\t" in file.readline(2000)
    return False


class _Row:
    """A row is read in one form, and remembers which of its columns that took."""

    def __init__(self, record: TableRow, columns: Columns) -> None:
        ignored = set(map(column_name, columns.ignore))
        self._record = TableRow(
            record.place, {name: cell for name, cell in record.cells.items() if name not in ignored}
        )
        self._place = record.place
        self._columns = columns
        self._taken: dict[str, Any] = {}

    @property
    def form(self) -> str:
        """Return the form that the user's names settle, or else that of the first filled column."""
        record = self._record
        usual = [("pair", ["response"]), ("text", ["text"]), ("chat", _NAMES["messages"]), ("pair", ["completion"])]
        if record.has("instruction", "input") and record.has(*_NAMES["output"]) and record.get("prompt") is None:
            usual.insert(0, ("instruction", _NAMES["output"]))
        filled = [form for form, names in usual if record.get(*names) is not None]
        present = [form for form, names in usual if record.has(*names)]
        return self._columns.form or next(iter(filled + present), "text")

    def refuse_preferences(self) -> None:
        record = self._record
        if not self._columns.form and record.get("chosen", "rejected") is not None:
            raise InputError(f"{self._place}: `chosen` and `rejected` are preference data. {_OF_PREFERENCES}")
        label = str(record.get("label", "kto_tag")).lower()
        if self.form != "text" and (label == "false" or (label == "0" and record.has("completion"))):
            raise InputError(f"{self._place}: its label is false, which marks a bad answer. {_OF_PREFERENCES}")

    def example(self) -> Example | None:
        readers = {"text": self._text, "pair": self._pair, "instruction": self._instruction, "chat": self._messages}
        example = readers[self.form]()
        if example and not self._columns.text:
            self._refuse_unused()
        return example

    def _take(self, column: str, is_needed: bool = False) -> Any:
        names = self._columns.names(column)
        if is_needed and not self._record.has(*names):
            raise InputError(self._record.lacking("response" if column == "output" else column, names))
        name = next((name for name in names if self._record.get(name) is not None), names[0])
        self._taken[column_name(name.partition(".")[0])] = self._record.get(name)
        return self._record.get(name)

    def _take_text(self, column: str, is_needed: bool = False) -> str:
        cell = self._take(column, is_needed)
        if isinstance(cell, list | dict | bytes | bool):
            raise InputError(f"{self._place}: `{self._columns.names(column)[0]}` must be text, but is {cell!r:.40}")
        return "" if cell is None else str(cell)

    def unread(self) -> list[str]:
        return [name for name in self._record.cells if name not in self._taken and self._record.get(name) is not None]

    def _refuse_unused(self) -> None:
        """Raise if a column that holds a part of the example is left over. One that repeats the others may be."""
        kinds = _COMPANIONS if self._columns.form else _NAMES
        known = {*_MEDIA, *(name for kind in kinds for name in _NAMES[kind])}
        known |= {column_name(name) for kind in kinds for name in self._columns.names(kind)}
        for name in known.intersection(self.unread()):
            unused = list(_texts_in(parsed(self._record.get(name))))
            left = "\n".join(unused).strip()
            taken = [text.strip() for cell in self._taken.values() for text in _texts_in(parsed(cell))]
            is_in_the_rest = all(text.strip() in "\n".join(taken) for text in unused)
            holds_the_rest = name == "text" and all(text in left for text in taken)  # as Alpaca's own `text` does
            if (name in _MEDIA and self._record.get(name)) or not (is_in_the_rest or holds_the_rest):
                is_system = self.form == "pair" and name in map(column_name, self._columns.names("system"))
                fix = "For a chat, name the prompt as data.columns.instruction" if is_system else _NAME_THEM
                raise InputError(
                    f"{self._place}: its `{name}` would go unused. {fix}, "
                    f"or leave it out with data.columns.ignore: [{name}]"
                )

    def _text(self) -> Text | None:
        name = self._columns.text or "text"
        if not self._record.has(name):
            any_form = "`text`, `messages`, `instruction` and `output`, or `prompt` and `response`"
            needs = f"`{name}`" if self._columns.text else any_form
            raise InputError(f"{self._place}: needs {needs}. It has {', '.join(self._record.cells)}; see data.columns")
        body = self._take("text") or ""
        if not isinstance(body, str):
            raise InputError(f"{self._place}: `{name}` must be text, but is {body!r:.40}")
        return Text(body, is_record=True) if body.strip() else None  # a corpus of lines has empty ones

    def _pair(self) -> Pair | Chat:
        prompt, response = (self._take(column, is_needed=True) for column in ("prompt", "response"))
        if not any(map(_is_conversational, (prompt, response))):
            is_alpaca = column_name(self._columns.prompt or "") == "instruction" or self._columns.input
            parts = [self._take_text("prompt"), self._take_text("input") if is_alpaca else ""]
            return Pair(self._place, "\n".join(filter(None, parts)), self._response("response"))
        given, learnt = (
            read_turns(parsed(cell) if _is_conversational(cell) else [{"role": role, "content": cell}]) if cell else []
            for cell, role in ((prompt, "user"), (response, "assistant"))
        )
        return self._chat([turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in given] + learnt)

    def _response(self, column: str) -> str:
        response = self._take_text(column, is_needed=True)
        if not response.strip():
            raise InputError(f"{self._place}: the response is empty")
        return response

    def _instruction(self) -> Chat:
        """Read Alpaca's form as LLaMA-Factory does: the instruction and the input are one turn, a line apart."""
        parts = [self._take_text("instruction", is_needed=bool(self._columns.instruction)), self._take_text("input")]
        if not (request := "\n".join(filter(None, parts))).strip():
            raise ChatError("it has no instruction. If another column holds it, name that as data.columns.instruction")
        history = parsed(self._take("history")) or []
        if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
            raise ChatError("`history` must be a list of [question, answer]")
        texts = [*(text for pair in history for text in pair), request, self._response("output")]
        turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
        return self._chat(read_turns(turns), is_instruction=True)

    def _messages(self) -> Chat:
        return self._chat(read_turns(parsed(self._take("messages", is_needed=True))))

    def _chat(self, turns: list[Turn], is_instruction: bool = False) -> Chat:
        if not any(turn["role"] == "assistant" for turn in turns):
            raise ChatError("no turn has the role `assistant`, so there is nothing to learn")
        system = self._take_text("system")
        if system.strip() and turns[0]["role"] != "system":
            turns = [{"role": "system", "content": system}, *turns]
        elif system.strip() not in ("", turns[0]["content"].strip()):
            raise ChatError("its `system` column and its first turn are two different system prompts")
        name_results(turns)
        return Chat(self._place, turns, read_tools(self._take("tools")), is_instruction)


def _is_conversational(cell: Any) -> bool:
    """Whether the cell holds turns. A response may well be JSON of another kind."""
    turns = parsed(cell)
    return isinstance(cell, list) or (is_chat(turns) and bool(parsed(turns[0]).keys() & {"role", "from"}))


def _texts_in(cell: Any) -> Iterator[str]:
    """Yield what the cell says, without the names of its roles."""
    if isinstance(cell, dict):
        yield from _texts_in([value for key, value in cell.items() if key not in ("role", "from")])
    elif isinstance(cell, list):
        for inner in cell:
            yield from _texts_in(inner)
    elif cell is not None:
        yield str(cell)
