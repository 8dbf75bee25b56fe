"""The CPU time of one short epoch and its validation, in fp32 and in bf16, with the dev loss that each ends on."""

import argparse
import time
from pathlib import Path
from typing import Any

from tuner.training import tasks
from tuner.training.trainer import Trainer

_SPLITS = ("train", "dev")


def configs(data: Path) -> dict[str, dict[str, Any]]:
    clips = {split: f"{data}/griko/{split}.jsonl" for split in _SPLITS} | {"dev_limit": 8}
    pairs = {split: [f"{data}/multi30k/{split}.{side}" for side in ("en", "de")] for split in _SPLITS} | {
        "dev_limit": 32
    }
    text = dict.fromkeys(_SPLITS, f"{data}/text/shakespeare.txt") | {"block_size": 128, "dev_limit": 8}
    whisper = {"model": "openai/whisper-tiny", "language": "it", "short_window": True, "timestamps": 0}
    t5 = {"model": "google-t5/t5-small", "batch_size": 16, "source_prefix": "translate English to German: "}
    cases = {
        "whisper-tiny": ("asr", clips, 24, whisper),
        "wav2vec2-base": ("asr", clips, 12, {"model": "facebook/wav2vec2-base-960h", "batch_size": 4}),
        "t5-small": ("seq2seq", pairs, 48, t5),
        "distilgpt2, LoRA": ("lm", text, 12, {"model": "distilbert/distilgpt2", "batch_size": 4, "lora": True}),
        "from scratch, 256 wide": ("seq2seq", pairs, 320, {}),
        "from scratch, 64 wide": ("seq2seq", pairs, 640, {"model": {"width": 64, "layers": 2}}),
    }
    return {
        name: {"task": task, "data": splits | {"train_limit": limit}, "max_epochs": 1, "threads": 1} | keys
        for name, (task, splits, limit, keys) in cases.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with griko/, multi30k/ and text/shakespeare.txt")
    for name, config in configs(parser.parse_args().data).items():
        for precision in ("fp32", "bf16"):
            trainer = Trainer(tasks.parse(config | {"precision": precision}))
            for split in _SPLITS:
                trainer.task.collator(split)  # which fills the caches
            began = time.process_time()
            trainer._train_epoch(None)
            loss = trainer.validate()[0]["loss"]
            print(f"{name}, {precision}: {time.process_time() - began:.1f} s, loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
