"""A small language model with random weights, and made-up text that it can learn."""

import json
import random
import time
from pathlib import Path

import tokenizers
import torch
import transformers

BATCH_SIZE = 8
BLOCK_SIZE = 64
_WORDS = [f"w{number}" for number in range(2000)]
_END = "<end>"
_FOLLOWERS = 8  # of each word
_TIMED_UPDATES = 10


def write_model(folder: Path) -> None:
    vocabulary = {word: number for number, word in enumerate([_END, *_WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=_END))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=_END, pad_token=_END).save_pretrained(folder)
    settings = transformers.LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=128,
        intermediate_size=384,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    transformers.utils.logging.disable_progress_bar()
    transformers.LlamaForCausalLM(settings).save_pretrained(folder)


def seconds_per_update(folder: Path) -> float:
    """Return the CPU time of one update of the model, on one thread of this machine."""
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens = torch.randint(len(_WORDS), (BATCH_SIZE, BLOCK_SIZE))
    times = []
    for _ in range(_TIMED_UPDATES):
        began = time.process_time()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.process_time() - began)
    return sorted(times)[_TIMED_UPDATES // 2]


def write_text(path: Path, rows: int) -> None:
    """Write rows that each fill a block. A word has a few followers, the same in every file."""
    language = random.Random(0)
    followers = {word: language.sample(_WORDS, _FOLLOWERS) for word in _WORDS}
    weights = [1 / rank for rank in range(1, _FOLLOWERS + 1)]
    chance = random.Random(path.name)
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        for _ in range(rows):
            words = [chance.choice(_WORDS)]
            while len(words) < BLOCK_SIZE - 1:
                words += chance.choices(followers[words[-1]], weights)
            print(json.dumps({"text": " ".join(words)}), file=file)
