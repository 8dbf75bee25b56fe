"""Real searches from the templates, each under `trainings: auto`, on data that is sized for two cores."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import tuner

_TEMPLATES = Path(__file__).parent.parent / "search_spaces"


def _griko(data: Path) -> dict[str, Any]:
    manifests = {split: data / f"griko/{split}.jsonl" for split in ("train", "dev", "test")}
    return {"config.data": manifests, "max_epochs": 4, "soup": True}


def whisper(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    return "whisper", _griko(data) | {"config.language": "it"}


def wav2vec2(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    """The changes that the `whisper` template names for a CTC model, and wav2vec2's usual rate."""
    config = {"model": "facebook/wav2vec2-base-960h", "language": None, "short_window": False, "learning_rate": 1e-4}
    return "whisper", _griko(data) | {f"config.{key}": value for key, value in config.items()}


def translation(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    splits = {}
    for split, count in {"train": 480, "dev": 100, "test": 100}.items():
        for language in ("en", "de"):
            lines = (data / f"multi30k/{split}.{language}").read_text().splitlines(keepends=True)
            (scratch / f"{split}.{language}").write_text("".join(lines[:count]))
        splits[split] = {"source": scratch / f"{split}.en", "target": scratch / f"{split}.de"}
    return "pretrained_translation", {"config.data": splits, "max_epochs": 2, "soup": True}


def lora(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    text = (data / "text/shakespeare.txt").read_text()
    parts = {"train": text[:20_000], "dev": text[500_000:508_000], "test": text[900_000:908_000]}
    for split, part in parts.items():
        (scratch / f"{split}.txt").write_text(part)
    config = {
        "config.data": {split: scratch / f"{split}.txt" for split in parts} | {"block_size": 128},
        "config.model": "distilbert/distilgpt2",
        "config.accumulate": 1,
    }
    return "chat_lora", config | {"soup": True}


def demo(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    return "quickstart", {}


SEARCHES = {search.__name__: search for search in (whisper, wav2vec2, translation, lora, demo)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with griko/, multi30k/ and text/shakespeare.txt")
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.searches:
            scratch = (options.out or Path(temporary)).absolute() / name
            scratch.mkdir(parents=True, exist_ok=True)
            template, overrides = SEARCHES[name](options.data.absolute(), scratch)
            began = time.monotonic()
            result = tuner.run(
                _TEMPLATES / f"{template}.yaml", out=scratch / "run", overrides=overrides, dashboard=False
            )
            print(
                f"{name}: {time.monotonic() - began:.0f} s, {result.trainings}, {result.scores}, {result.dev_noise}",
                flush=True,
            )


if __name__ == "__main__":
    main()
