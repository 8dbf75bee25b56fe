"""The time and memory that it takes to read chats and find their loss, beside transformers' own masks."""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model's own template, with the assistant's turns marked as transformers needs it.
MARKED = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "<|im_end|>{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}\n{% endfor %}"
)


def write(path: Path, chats: int, exchanges: int) -> None:
    draw = random.Random(0)
    words = ["the", "tide", "at", "noon", "is", "high", "and", "boats", "leave", "harbour"]
    with path.open("w") as file:
        for _ in range(chats):
            roles = ["system", *["user", "assistant"] * exchanges]
            turns = [{"role": role, "content": " ".join(draw.choices(words, k=20))} for role in roles]
            print(json.dumps({"messages": turns}), file=file)


def read(reader: str, path: str) -> None:
    import transformers

    from tuner.training.tasks.lm.blocks import BlockMaker
    from tuner.training.tasks.lm.texts import Columns, read_examples

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    began = time.process_time()
    if reader == "tuner":
        blocks = BlockMaker(tokenizer, 10**9).blocks(read_examples(path, "train", Columns()), None)
        tokens = sum(int(block.predicted.sum()) for block in blocks)
    else:
        with open(path) as file:
            options = {"chat_template": MARKED, "return_assistant_tokens_mask": True}
            masks = (tokenizer.apply_chat_template(json.loads(line)["messages"], **options) for line in file)
            tokens = sum(sum(one["assistant_masks"]) for one in masks)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(f"  {reader}: {time.process_time() - began:.1f} s, {megabytes:.0f} MB more, {tokens:,} tokens in the loss")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    if reading := parser.parse_args().read:
        return read(*reading)
    with tempfile.TemporaryDirectory() as folder:
        for chats, exchanges in ((10_000, 2), (100_000, 2), (20, 1000)):
            write(path := Path(folder, "chats.jsonl"), chats, exchanges)
            print(f"{chats:,} chats of {exchanges} exchanges, {path.stat().st_size / 2**20:.0f} MB", flush=True)
            for reader in ("tuner", "transformers"):
                subprocess.run([sys.executable, "-m", "benchmarks.chats", "--read", reader, path], check=True)


if __name__ == "__main__":
    main()
