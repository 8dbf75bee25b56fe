"""Turn examples into blocks of tokens."""

import collections
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tuner.errors import InputError, SettingError, listing
from tuner.training.data.source import TooLong
from tuner.training.tasks.lm.chat import EncodedChat
from tuner.training.tasks.lm.template import Template
from tuner.training.tasks.lm.texts import Chat, Example, Fault, Pair, Text
from tuner.training.tasks.lm.turns import ChatError


class Block(NamedTuple):
    ids: np.ndarray
    predicted: np.ndarray
    """A mask of the tokens that count in the loss. The first never does, as nothing comes before it."""
    kinds: frozenset[str] = frozenset()
    """The kinds of turn that it has."""
    place: str = ""


class BlockMaker:
    def __init__(self, tokenizer: Any, size: int, too_long: TooLong = "refuse") -> None:
        self.rows = 0
        self.stop_ids: set[int] = set()
        """The tokens that end the assistant's turns."""
        self._places: dict[str, list[str]] = collections.defaultdict(list)
        """For each fault or note, the rows that it concerns."""
        self._too_long = too_long
        self._tokenizer = tokenizer
        self._size = size
        # GPT-2 has a BOS token too, but was not trained with one in front. The tokenizer knows which were.
        adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self._bos = [tokenizer.bos_token_id] if adds_bos else []
        self._eos = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]

    def blocks(self, examples: Iterable[Example], limit: int | None) -> Iterator[Block]:
        """Yield up to `limit` blocks. At the end, raise one error that lists the rows that could not be used."""
        yield from itertools.islice((block for example in examples for block in self._blocks_of(example)), limit)
        if faults := self._places.pop("fault", None):
            raise InputError(f"these rows cannot be used. Mend or remove them:{listing(faults)}")
        if too_long := self._places.pop("refuse", None):
            raise InputError(
                f"{len(too_long):,} of {self.rows:,} rows are longer than data.block_size ({self._size}). "
                f"Raise it, or set data.too_long to skip or cut:{listing(too_long)}"
            )

    def notes(self) -> Iterator[str]:
        for what, places in self._places.items():
            yield f"{len(places):,} of {self.rows:,} rows {what}:{listing(places, most=3)}"

    def _blocks_of(self, example: Example) -> Iterable[Block]:
        self.rows += 1
        if isinstance(example, Text):
            return self._cut(example)
        if isinstance(example, Fault):
            self._places["fault"].append(example.message)
            return []
        try:
            block = self._chat(example) if isinstance(example, Chat) else self._pair(example)
        except ChatError as error:
            self._places["fault"].append(f"{example.place}: {error}")
            return []
        if not block.predicted.any():
            self._places["are skipped, as nothing in them is to be learnt"].append(example.place)
            return []
        return [block] if len(block.ids) <= self._size else self._shortened(block)

    def _shortened(self, block: Block) -> list[Block]:
        place = f"{block.place}: {len(block.ids)} tokens"
        cut = block._replace(ids=block.ids[: self._size], predicted=block.predicted[: self._size])
        if self._too_long == "cut" and cut.predicted.any():
            self._places[f"are cut to data.block_size ({self._size})"].append(place)
            return [cut]
        skipped = f"are skipped, as they are longer than data.block_size ({self._size})"
        self._places["refuse" if self._too_long == "refuse" else skipped].append(place)
        return []

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False) if text else []

    def _without_bos(self, ids: list[int]) -> list[int]:
        """Drop a leading BOS token, which a text that was made from a template may spell out."""
        return ids[1:] if self._bos and ids[:1] == self._bos else ids

    def _with_eos(self, ids: list[int]) -> list[int]:
        return ids if ids[-1:] == self._eos else ids + self._eos

    def _cut(self, text: Text) -> Iterator[Block]:
        room = self._size - len(self._bos)
        waiting: list[int] = []
        for number, (context, piece) in enumerate(text.pieces()):
            ids = self._encode(context + piece)[len(self._encode(context)) :]
            waiting += ids if number else self._without_bos(ids)
            # The tokens of whole blocks. The last token always waits: it may need an EOS after it.
            full = max(0, len(waiting) - 1) // room * room
            yield from self._all_predicted(waiting[:full], room)
            waiting = waiting[full:]
        yield from self._all_predicted(self._with_eos(waiting) if text.is_record else waiting, room)

    def _all_predicted(self, ids: list[int], room: int) -> Iterator[Block]:
        for start in range(0, len(ids), room):
            block = np.array(self._bos + ids[start : start + room])
            if len(block) > 1:
                yield Block(block, np.arange(len(block)) > 0, frozenset({"text"}))

    @functools.cached_property
    def _template(self) -> Template:
        return Template(self._tokenizer)

    def _chat(self, chat: Chat) -> Block:
        if not self._tokenizer.chat_template:
            if chat.is_instruction and not chat.tools:
                *given, answer = (turn["content"] for turn in chat.turns)
                return self._pair(Pair(chat.place, "".join(f"{text}\n\n" for text in given), answer))
            raise SettingError(
                ("model",),
                f"has no chat template, which {chat.place} needs. Use an instruction-tuned model, or prompts.",
            )
        encoded = EncodedChat(chat, self._tokenizer, self._template)
        self.stop_ids |= encoded.stop_ids
        if encoded.has_lost_reasoning:
            self._places["have reasoning in an earlier turn, which the template does not keep"].append(chat.place)
        if chat.tools and not self._template.writes_tools:
            self._places["list `tools`, which the template never shows the model. Calls are learnt"].append(chat.place)
        kinds = {turn["role"] for turn in chat.turns}
        kinds |= {key for turn in chat.turns for key in ("tool_calls", "reasoning", "weight") if key in turn}
        return Block(np.array(encoded.ids), encoded.predicted, frozenset(kinds), chat.place)

    def _pair(self, example: Pair) -> Block:
        # Joined first, as a response on its own may get a space in front. A token that spans both is the response's.
        joined = self._bos + self._with_eos(self._without_bos(self._encode(example.prompt + example.response)))
        prompt = self._bos + self._without_bos(self._encode(example.prompt))
        given = len(os.path.commonprefix([joined, prompt]))
        return Block(np.array(joined), np.arange(len(joined)) >= max(1, given), frozenset({"pair"}), example.place)
