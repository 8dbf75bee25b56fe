"""Render a chat with the model's own template, and learn from small chats how that template frames a turn."""

import contextlib
import functools
import json
import os
from typing import Any, NamedTuple

import jinja2

from tuner.errors import first_line
from tuner.training.tasks.lm.turns import ChatError, Turn

_MARK = "\ue000"  # a private-use character, which no template has
_ID = "call00001"  # Mistral wants nine letters and digits
_USER: Turn = {"role": "user", "content": "a"}
_ANSWER: Turn = {"role": "assistant", "content": "b"}
_RESULT: Turn = {"role": "tool", "content": "c", "name": "f", "tool_call_id": _ID}
_CALL: Turn = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": _ID, "type": "function", "function": {"name": "f", "arguments": {"x": _MARK}}}],
}
_SCHEMA = {"type": "object", "properties": {"x": {"type": "string", "description": "d"}}, "required": ["x"]}
_TOOLS = [{"type": "function", "function": {"name": "f", "description": "d", "parameters": _SCHEMA}}]


class Opening(NamedTuple):
    """What the template writes before the assistant speaks."""

    header: str
    """The text before every such turn."""
    prompt: str
    """The text that asks a model to answer. It begins with the header, and may open a thought."""


class Ending(NamedTuple):
    stop: int | None
    """The token with which a model ends its turn."""
    others: set[int]
    """The tokens that may stand in its place in the middle of a chat."""


class _CallForm(NamedTuple):
    """Most templates take a call's arguments as a mapping, and no content as "". DeepSeek's want JSON text and None."""

    as_text: bool = False
    content: str | None = ""


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.special_ids = set(tokenizer.added_tokens_decoder)
        self._openings: dict[str, Opening] = {}

    def render(self, turns: list[Turn], tools: Any = None, asks: bool = False) -> str:
        has_calls = any("tool_calls" in turn for turn in turns)
        return self._render(turns, tools, asks, self._call_form if has_calls else _CallForm())

    def _render(self, turns: list[Turn], tools: Any, asks: bool, form: _CallForm) -> str:
        messages = [_message(turn, form) for turn in turns]
        try:
            return self._tokenizer.apply_chat_template(
                messages, tools=tools or None, add_generation_prompt=asks, tokenize=False
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise ChatError(f"the model's template refuses it ({first_line(error)})") from None

    @functools.cached_property
    def _call_form(self) -> _CallForm:
        for form in (_CallForm(as_text, content) for content in ("", None) for as_text in (False, True)):
            with contextlib.suppress(ChatError):
                text = self._render([_USER, _CALL], _TOOLS, False, form)
                if _MARK in text and "{'x'" not in text:  # which is Python's way to print a mapping
                    return form
        return _CallForm()

    @functools.cached_property
    def writes_tools(self) -> bool:
        return self.render([_USER, _ANSWER], _TOOLS) != self.render([_USER, _ANSWER])

    @functools.cached_property
    def writes_calls(self) -> bool:
        with contextlib.suppress(ChatError):
            return _MARK in self.render([_USER, _CALL], _TOOLS)
        return False

    def opening_after(self, role: str) -> Opening:
        kind = "tool" if role == "tool" else "user"
        if kind not in self._openings:
            self._openings[kind] = self._opening([_USER, _CALL, _RESULT] if kind == "tool" else [_USER])
        return self._openings[kind]

    def _opening(self, turns: list[Turn]) -> Opening:
        turns = [*turns[:-1], turns[-1] | {"content": _MARK}]
        tools = _TOOLS if len(turns) > 1 else None
        alone, asked = (self.render(turns, tools, asks).rpartition(_MARK)[2] for asks in (False, True))
        answered = self.render([*turns, _ANSWER | {"content": "\ue001"}, _USER, _ANSWER], tools)
        between = answered.partition("\ue001")[0].rpartition(_MARK)[2]
        prompt = self._tokens(between if asked == alone else asked)  # not every template can ask
        shared = prompt[: len(os.path.commonprefix([prompt, self._tokens(between)]))]
        first = len(os.path.commonprefix([shared, self._tokens(alone)]))
        if not _text_of(shared[first:]).strip():  # the turn before ends with what opens this one, such as `[/INST]`
            first = max((index for index, (id_, _) in enumerate(shared) if id_ in self.special_ids), default=0)
        return Opening(_text_of(shared[first:]).strip(), _text_of(prompt[first:]).lstrip())

    @functools.cached_property
    def ending_of_answer(self) -> Ending:
        ending = self._ending([_USER, _ANSWER | {"content": _MARK}], [_USER, _ANSWER], None)
        return ending._replace(stop=self._tokenizer.eos_token_id) if ending.stop is None else ending

    @functools.cached_property
    def ending_of_call(self) -> Ending:
        return self._ending([_USER, _CALL], [_RESULT, _ANSWER], _TOOLS)

    def _ending(self, turns: list[Turn], then: list[Turn], tools: Any) -> Ending:
        """Compare what follows the last of these turns where it ends the chat, and where more comes."""
        last, middle = (self._tokens(self._after_mark(chat, tools)) for chat in (turns, turns + then))
        shared = len(os.path.commonprefix([last, middle]))
        closers = [id_ for id_, _ in last[:shared] if id_ in self.special_ids]
        if len(closers) > 1 and any(id_ not in self.special_ids and text.strip() for id_, text in last[shared:]):
            closers.pop()  # a few templates end every chat by asking for another answer, and this opens its header
        if closers and self.closing_text:
            return Ending(closers[-1], set())
        # gpt-oss has one token for the end of the chat and one for its middle. GLM has only the next turn's header.
        firsts = [next((id_ for id_, text in tokens[shared:] if text.strip()), None) for tokens in (last, middle)]
        stops = [id_ for id_ in firsts if id_ in self.special_ids and id_ is not None]
        return Ending(next(iter(stops), None), set(stops))

    @functools.cached_property
    def closing_text(self) -> str:
        """Return what the template writes after the assistant's last words."""
        return self._after_mark([_USER, _ANSWER | {"content": _MARK}], None).strip()

    def _after_mark(self, turns: list[Turn], tools: Any) -> str:
        return self.render(turns, tools).rpartition(_MARK)[2].rstrip()

    def _tokens(self, text: str) -> list[tuple[int, str]]:
        """Return the ids, each with its text."""
        encoding = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        ends = [end for _, end in encoding["offset_mapping"]]
        spans = zip([0, *ends], ends, strict=False)
        pairs = zip(encoding["input_ids"], spans, strict=True)
        return [(id_, text[start:end]) for id_, (start, end) in pairs if end > start]


def _text_of(tokens: list[tuple[int, str]]) -> str:
    return "".join(text for _, text in tokens)


def _message(turn: Turn, form: _CallForm) -> dict[str, Any]:
    """Return the turn as templates take it. They have three names for a thought."""
    message = dict(turn)
    if "reasoning" in turn:
        message |= dict.fromkeys(("reasoning_content", "thinking"), turn["reasoning"])
    if "tool_calls" in turn:
        message["content"] = turn["content"] or form.content
    if "tool_calls" in turn and form.as_text:
        message["tool_calls"] = [call | {"function": _as_text(call["function"])} for call in turn["tool_calls"]]
    return message


def _as_text(function: dict[str, Any]) -> dict[str, Any]:
    return function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}
