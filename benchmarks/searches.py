"""Four real searches from the templates, sized for two cores, with the scores of each."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import tuner

_TEMPLATES = Path(__file__).parent.parent / "search_spaces"
_SMALL = {"search": {"trials": 6}, "confirm": {"top": 1, "seeds": 3, "max_seeds": 5}}


def whisper(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    manifests = {split: data / f"griko/{split}.jsonl" for split in ("train", "dev", "test")}
    config = {"config.data": manifests | {"train_limit": 80}, "config.language": "it"}
    return "whisper", _SMALL | config | {"max_epochs": 4}


def translation(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    splits = {}
    for split, count in {"train": 480, "dev": 100, "test": 100}.items():
        for language in ("en", "de"):
            lines = (data / f"multi30k/{split}.{language}").read_text().splitlines(keepends=True)
            (scratch / f"{split}.{language}").write_text("".join(lines[:count]))
        splits[split] = {"source": scratch / f"{split}.en", "target": scratch / f"{split}.de"}
    return "pretrained_translation", _SMALL | {"config.data": splits, "max_epochs": 2}


def lora(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    """The adapters, the rate and its range are those of the `chat_lora` template."""
    text = (data / "text/shakespeare.txt").read_text()
    parts = {"train": text[:20_000], "dev": text[500_000:508_000], "test": text[900_000:908_000]}
    for split, part in parts.items():
        (scratch / f"{split}.txt").write_text(part)
    config = {
        "config.data": {split: scratch / f"{split}.txt" for split in parts} | {"block_size": 128},
        "config.lora": {"rank": 16, "alpha": 32, "dropout": 0.05},
        "config.learning_rate": 2e-4,
        "config.batch_size": 4,
        "space.learning_rate": {"type": "float", "low": 3e-5, "high": 3e-3, "log": True},
    }
    return "language_model", _SMALL | config | {"max_epochs": 3}


def demo(data: Path, scratch: Path) -> tuple[str, dict[str, Any]]:
    return "quickstart", {}


SEARCHES = {search.__name__: search for search in (whisper, translation, lora, demo)}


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
            print(f"{name}: {time.monotonic() - began:.0f} s, {result.scores}, {result.dev_noise}", flush=True)


if __name__ == "__main__":
    main()
