"""Encode a chat with the model's own template, find the assistant's tokens, and check that none is lost.

The chat is rendered as it is, and again with a numbered mark at the end of each turn's text. The marks show where each
turn stands, or that the template left it out. The template's header and stop token then bound the assistant's turns.

The result differs from TRL's masks only in leaving out what follows a stop token.
"""

import bisect
import json
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tuner.training.tasks.lm.template import Ending, Template
from tuner.training.tasks.lm.texts import Chat
from tuner.training.tasks.lm.turns import ChatError, Turn

_MARK = re.compile("\ue000(\\d+)(c|r)\ue001")
_PARTS = {"c": "content", "r": "reasoning"}
_CONTEXT = 30  # characters before a mark, by which it is found if it has changed what the template does


class EncodedChat:
    def __init__(self, chat: Chat, tokenizer: Any, template: Template) -> None:
        self.stop_ids: set[int] = set()
        """The tokens at which a model that has learnt this chat should stop."""
        self.has_lost_reasoning = False
        """Whether the template has left out an earlier turn's thought, as most are made to."""
        self._turns = chat.turns
        self._template = template
        self._text = template.render(chat.turns, chat.tools)
        self._marks = _marks_in(template.render(list(_marked(chat.turns)), chat.tools), self._text)
        self._check_turns()
        # All at once, and with no BOS but the template's: turns that are tokenized apart would differ at their seams.
        encoding = tokenizer(self._text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        self.ids: list[int] = encoding["input_ids"]
        self._ends = [end for _, end in encoding["offset_mapping"]]
        self._places = sorted(place for (_, part), place in self._marks.items() if part == "c")
        self._cursor = 0
        """The character before which the turns so far end."""
        spans = [
            (span, turn.get("weight", 1))
            for index, turn in enumerate(chat.turns)
            if turn["role"] == "assistant"
            for span in self._spans(index)
        ]
        if chat.tools and not (template.writes_tools or template.writes_calls):
            raise ChatError("the model's template has no tool use, so it leaves out the row's `tools`")
        self.predicted = np.zeros(len(self.ids), bool)
        for span, weight in spans:
            self.predicted[span] = bool(weight)
        self.predicted[0] = False

    def _check_turns(self) -> None:
        for index, turn in enumerate(self._turns):
            if turn["content"].strip() and (index, "c") not in self._marks:
                what = "the text beside the tool call" if "tool_calls" in turn else f"the {turn['role']}'s text"
                raise ChatError(f"the model's template leaves out {what} in turn {index + 1}")
            inline = turn["content"].rpartition("</think>")[0].rpartition("<think>")[2].strip()
            has_lost_inline = turn["role"] == "assistant" and inline not in self._text
            if has_lost_inline or (turn.get("reasoning", "").strip() and (index, "r") not in self._marks):
                if index == len(self._turns) - 1:
                    raise ChatError(f"the model's template leaves out the reasoning in turn {index + 1}")
                self.has_lost_reasoning = True

    def _spans(self, index: int) -> Iterator[slice]:
        """Yield the tokens that the assistant writes in this turn."""
        turn = self._turns[index]
        said = self._marks.get((index, "c"))
        thought = self._marks.get((index, "r"), 0)
        start = self._start(index - 1)
        if "tool_calls" in turn:
            results = self._marks.get((index + 1, "c")) if self._role(index + 1) == "tool" else None
            speaks_last = bool(said and results and said > results)  # as in Gemma 4's, after the tools have answered
            anchor = max(start, thought, 0 if speaks_last else said or 0)
            yield self._span(start, anchor, self._template.ending_of_call)
            _check_calls(turn, self._text[start : self._cursor], index)
            if not speaks_last:
                return
            last_result = index + 1
            while self._role(last_result + 1) == "tool":
                last_result += 1
            start = self._start(last_result)
        yield self._span(start, max(start, thought, said or 0), self._template.ending_of_answer)

    def _role(self, index: int) -> str:
        return self._turns[index]["role"] if 0 <= index < len(self._turns) else ""

    def _start(self, before: int) -> int:
        """Return the character at which the assistant begins to write, after the turn with this index."""
        header, prompt = self._template.opening_after(self._role(before))
        place = self._marks.get((before, "c"), 0) if self._role(before) != "assistant" else 0
        # GLM's header may be the token that ended the turn before.
        earliest = max(place, self._cursor - (len(header) if self._role(before) == "assistant" else 0))
        found = self._text.find(header, earliest, self._next_turn(earliest))
        if found >= 0:
            return found + len(os.path.commonprefix([prompt, self._text[found : found + len(prompt)]]))
        if self._role(before) == "assistant" or self._cursor > place > 0:  # the template runs two of its turns together
            return self._cursor
        raise ChatError(f"the model's template does not show where the assistant begins, after turn {before + 1}")

    def _next_turn(self, place: int) -> int:
        """Return the end of the next turn's text."""
        index = bisect.bisect_right(self._places, place)
        return self._places[index] if index < len(self._places) else len(self._text) + 1

    def _span(self, start: int, anchor: int, ending: Ending) -> slice:
        """Return the tokens from `start` to the first stop token after `anchor`. The last turn always gets one."""
        first, after, limit = (
            bisect.bisect_right(self._ends, place) for place in (start, anchor, self._next_turn(anchor))
        )
        stops = {ending.stop, *ending.others}
        end = next((index + 1 for index in range(after, limit) if self.ids[index] in stops), None)
        if end is None and self._next_turn(anchor) > len(self._text) and ending.stop is not None:
            self.ids.append(ending.stop)
            self._ends.append(len(self._text))
            end = len(self.ids)
        if end is None:  # the template has no token for it here
            closing = self._template.closing_text
            found = self._text.find(closing, anchor, self._next_turn(anchor))
            end = bisect.bisect_left(self._ends, anchor if found < 0 else found + len(closing)) + 1
            is_before_a_special_token = end < len(self.ids) and self.ids[end] in self._template.special_ids
            if is_before_a_special_token and not closing:
                end += 1
        if ending.stop is not None:
            self.stop_ids.add(ending.stop)
        self._cursor = self._ends[min(end, len(self._ends)) - 1]
        return slice(first, end)


def _marked(turns: list[Turn]) -> Iterator[Turn]:
    for index, turn in enumerate(turns):
        marked = dict(turn)
        for letter, part in _PARTS.items():
            if body := turn.get(part, "").rstrip():  # templates trim, so the mark goes before any last spaces
                marked[part] = f"{body}\ue000{index}{letter}\ue001{turn[part][len(body) :]}"
        yield marked


def _marks_in(marked: str, text: str) -> dict[tuple[int, str], int]:
    """Return the place in the text of each mark, by its turn and its part."""
    *pieces, _ = _MARK.split(marked)
    is_faithful = _MARK.sub("", marked) == text
    places = {}
    place = 0
    for before, index, letter in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if is_faithful:
            place += len(before)
        elif (found := text.find(before[-_CONTEXT:], place)) >= 0:
            place = found + len(before[-_CONTEXT:])
        else:
            raise ChatError(f"the model's template rewrites turn {int(index) + 1}")
        places[int(index), letter] = place
    return places


def _check_calls(turn: Turn, written: str, index: int) -> None:
    for call in turn["tool_calls"]:
        name = call["function"]["name"]
        count = sum(other["function"]["name"] == name for other in turn["tool_calls"])
        if written.count(name) < count:
            raise ChatError(f"the model's template leaves out the call of {name} in turn {index + 1}")
        for text in _texts_in(call["function"]["arguments"]):
            forms = (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1])
            if not any(form.strip() in written for form in forms):
                raise ChatError(f"the model's template leaves out the arguments of {name} in turn {index + 1}")


def _texts_in(value: Any) -> Iterator[str]:
    """Yield the keys and the texts. Each template has its own way with numbers."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in([*value, *value.values()])
    elif isinstance(value, list):
        for inner in value:
            yield from _texts_in(inner)
