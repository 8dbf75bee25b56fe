"""Turns examples into blocks of tokens."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tuner.errors import InputError, listing
from tuner.training.tasks.lm.chat import ChatError, encode_chat
from tuner.training.tasks.lm.texts import Chat, Example, Fault, Pair, Text


class Block(NamedTuple):
    ids: np.ndarray
    predicted: np.ndarray
    """This marks the tokens that count in the loss. The first never does, as nothing comes before it."""


class BlockMaker:
    def __init__(self, tokenizer: Any, size: int) -> None:
        self._tokenizer = tokenizer
        self._size = size
        # GPT-2 has a BOS token too, but was not trained with one in front. The tokenizer knows which were.
        adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self._bos = [tokenizer.bos_token_id] if adds_bos else []
        self._eos = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]

    def blocks(self, examples: Iterable[Example], limit: int | None) -> Iterator[Block]:
        """Yield up to `limit` blocks. At the end, raise one error that lists the rows that could not be used."""
        faults: list[str] = []
        too_long: list[str] = []
        blocks = (block for example in examples for block in self._blocks_of(example, faults, too_long))
        yield from itertools.islice(blocks, limit)
        if faults:
            raise InputError(f"these rows cannot be used. Mend or remove them:{listing(faults)}")
        if too_long:
            raise InputError(
                f"these are longer than data.block_size ({self._size}). Raise it, or shorten them:{listing(too_long)}"
            )

    def _blocks_of(self, example: Example, faults: list[str], too_long: list[str]) -> Iterable[Block]:
        if isinstance(example, Text):
            return self._cut(example)
        if isinstance(example, Fault):
            faults.append(example.message)
            return []
        try:
            block = self._whole(example)
        except ChatError as error:
            faults.append(f"{example.place}: {error}")
            return []
        if len(block.ids) > self._size:
            too_long.append(f"{example.place}: {len(block.ids)} tokens")
        return [block] if block.predicted.any() else []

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
                yield Block(block, np.arange(len(block)) > 0)

    def _whole(self, example: Pair | Chat) -> Block:
        if isinstance(example, Chat):
            ids, predicted = encode_chat(example, self._tokenizer)
            predicted[0] = False
            return Block(ids, predicted)
        # Joined first, as a response on its own may get a space in front. A token that spans both is the response's.
        joined = self._bos + self._with_eos(self._without_bos(self._encode(example.prompt + example.response)))
        prompt = self._bos + self._without_bos(self._encode(example.prompt))
        given = len(os.path.commonprefix([joined, prompt]))
        return Block(np.array(joined), np.arange(len(joined)) >= max(1, given))
