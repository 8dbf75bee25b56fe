"""The real chat templates that TRL ships, each with a tokenizer of bytes and of that template's special tokens."""

import functools
import importlib.util
import itertools
import re
from pathlib import Path

import tokenizers
import transformers

from tuner.training.tasks.lm.blocks import BlockMaker
from tuner.training.tasks.lm.texts import Columns, read_examples

TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
_SPECIAL = r"<[|｜][^<>\s]*>|<[^<>\s|]+\|>|</?(?:think|tool_call|tool_response|arg_key|arg_value)>"
_SPECIAL += r"|<\w+_of_turn>|\[/?[A-Z_]{4,}\]"
SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "Where"}}, "required": ["port"]}
TOOL = {"name": "tide", "description": "Next high tide", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": TOOL}]


def turn(role, content="", **more):
    return {"role": role, "content": content} | more


def call(arguments, id_="call00007"):
    return {"id": id_, "type": "function", "function": {"name": "tide", "arguments": arguments}}


PLAIN = [turn("user", "U1"), turn("assistant", "A1"), turn("user", "U2"), turn("assistant", "A2")]
WITH_A_CALL = [
    turn("system", "SYS"),
    turn("user", "U0"),
    turn("assistant", tool_calls=[call({"port": "Brest"})]),
    turn("tool", "RESULT", tool_call_id="call00007", name="tide"),
    *PLAIN[1:],
]


@functools.cache
def tokenizer_of(name):
    template = (TEMPLATES / f"{name}.jinja").read_text("utf-8") if name.isidentifier() else name
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(sorted(set(re.findall(_SPECIAL, template))))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<bos>", eos_token="<eos>", chat_template=template
    )


def learnt(tokenizer, ids, mask):
    """The stretches that are in the loss."""
    runs = itertools.groupby(zip(ids, mask, strict=True), lambda pair: bool(pair[1]))
    return [tokenizer.decode([int(id_) for id_, _ in run]) for is_learnt, run in runs if is_learnt]


def blocks_of(source, tokenizer, size=100_000, too_long="refuse", **columns):
    maker = BlockMaker(tokenizer, size, too_long)
    return list(maker.blocks(read_examples(str(source), "train", Columns(**columns)), None)), maker
