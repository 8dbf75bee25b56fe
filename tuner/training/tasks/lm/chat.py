"""Encodes a chat with the model's own template, and finds which tokens are the assistant's."""

import os
from typing import Any

import jinja2
import numpy as np

from tuner.errors import SettingError, first_line
from tuner.training.tasks.lm.texts import Chat

_STAND_IN = "\ue000"  # a private-use character, which no template has


class ChatError(Exception):
    """The template cannot render a chat."""


def encode_chat(chat: Chat, tokenizer: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens and a mask of those predicted: what the assistant says, and the token that ends its turn."""
    if not tokenizer.chat_template:
        raise SettingError(
            ("model",), f"has no chat template, which {chat.place} needs. Use an instruction-tuned model, or prompts."
        )
    text = _rendered(chat, chat.messages, tokenizer)
    # All at once, and with no BOS but the template's: turns that are tokenized apart would differ at their seams.
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids = np.array(encoding["input_ids"])
    starts, ends = np.array(encoding["offset_mapping"]).T
    predicted = np.zeros(len(ids), bool)
    special_ids = tokenizer.added_tokens_decoder.keys()
    for turn, message in enumerate(chat.messages):
        if message["role"] != "assistant" or message.get("weight") == 0:  # OpenAI's mark for a turn not to learn
            continue
        start, end = _span_of(turn, text, chat, tokenizer)
        first = int(np.searchsorted(ends, start, "right"))
        after = int(np.searchsorted(starts, end))
        closing = next((index for index in range(after, len(ids)) if text[starts[index] : ends[index]].strip()), None)
        if closing is not None and ids[closing] in special_ids:
            after = closing + 1
        predicted[first:after] = True
    return ids, predicted


def _rendered(chat: Chat, messages: list[dict[str, Any]], tokenizer: Any) -> str:
    try:
        return tokenizer.apply_chat_template(messages, tools=chat.tools or None, tokenize=False)
    except (jinja2.TemplateError, TypeError, ValueError) as error:
        raise ChatError(f"the model's template refuses it ({first_line(error)})") from None


def _span_of(turn: int, text: str, chat: Chat, tokenizer: Any) -> tuple[int, int]:
    """Find a turn's span in the text, as the part that changes when the turn says something else.

    Rendering the chat turn by turn would not do: some templates rewrite earlier turns once a later one follows.
    """
    messages = list(chat.messages)
    messages[turn] = {"role": "assistant", "content": _STAND_IN}
    before, found, after = _rendered(chat, messages, tokenizer).partition(_STAND_IN)
    if not found:
        raise ChatError(f"the model's template leaves out what the assistant says in turn {turn + 1}")
    start = len(os.path.commonprefix([text, before]))
    end = len(text) - len(os.path.commonprefix([text[start:][::-1], after[::-1]]))
    # Around the stand-in, a template may write an empty <think>, which hides that the real turn begins with one.
    said = chat.messages[turn]["content"].strip()
    whole = text.find(said, max(0, start - len(said) + 1), end) if said else -1
    return (whole if 0 <= whole < start else start), end
