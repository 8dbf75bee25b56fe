"""Refuse to go on with a built-in task of 1.x that would now train otherwise, as its scores could not be compared."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tuner.errors import InputError, listing
from tuner.space.paths import EXAMPLE_PREFIX

_OF_DECODING = {"wer", "cer", "bleu", "chrf"}
_NO_TABLES = (".json", ".jsonl", ".ndjson", ".parquet")
_NAMES_A_SIDE = re.compile(rb"source|src|original|target|tgt|trg", re.IGNORECASE)


def migrated_training(
    folder: Path, stored: dict[str, Any], now: dict[str, Any], accepts_changes: bool
) -> dict[str, Any]:
    """Return the facts of a `train.json` in today's format, or raise if the settings of `now` would train otherwise."""
    if stored["format"] >= 3:
        return stored
    advice = "With init_from, a new run starts from this one's best_checkpoint/."
    refuse_to_mix(folder, [now], [], Path.cwd(), accepts_changes, advice)
    settings = stored["settings"] | {"stop_loops": now["stop_loops"]}  # which is off as it was, or decides nothing
    return {"folder": folder} | stored | {"settings": settings}


def refuse_to_mix(
    folder: Path,
    configs: list[dict[str, Any]],
    side_metrics: Sequence[str],
    origin: Path,
    accepts_changes: bool,
    advice: str,
) -> None:
    """Raise if the runs of 1.x that had these configs would now train otherwise. Paths start at `origin`."""
    changes = list(_certain_changes(configs[0], side_metrics))
    if not (changes or accepts_changes):
        changes = list(_possible_changes(configs, origin))
        advice += " If that has no effect on the scores, add --accept-changes to go on with this one."
    if changes:
        raise InputError(
            f"tuner 1.x began {folder}, and this release trains otherwise. It was left as it is:{listing(changes)}\n"
            f"Finish it with the release that last ran it, or give another --out. {advice}"
        )


def _certain_changes(config: dict[str, Any], side_metrics: Sequence[str]) -> Iterator[str]:
    if config["task"] == "asr":
        yield "Whisper trains on timestamps and is validated at 30 s, and a CTC model keeps its characters."
    is_decoded = _OF_DECODING.intersection([config["metric"], *side_metrics])
    if is_decoded and config.get("stop_loops", True):
        yield "stop_loops: was false, now true, so a hypothesis that loops is scored otherwise."


def _possible_changes(configs: list[dict[str, Any]], origin: Path) -> Iterator[str]:
    is_pretrained = isinstance(configs[0].get("model"), str) or configs[0].get("init_from")
    if is_pretrained and any(config.get("precision") == "auto" for config in configs):
        yield "precision: auto now means bf16 on a CPU that has it."
    for split in ("train", "dev"):
        if not _is_read_alike(configs[0], split, origin):
            yield f"data.{split} may be read otherwise, as chats, columns, headers and quotes are."


def _is_read_alike(config: dict[str, Any], split: str, origin: Path) -> bool:
    """Whether a split is sure to give the examples that it gave 1.x: plain text, or pairs that are in no doubt."""
    data = config["data"][split]
    if config["task"] == "lm":
        return isinstance(data, str) and data.endswith(".txt")
    if not isinstance(data, str) or data.startswith(EXAMPLE_PREFIX):  # two aligned files, or a dataset
        return True
    path = origin / Path(data).expanduser()
    if path.is_dir() or path.suffix.lower() in _NO_TABLES:
        return True
    has_languages = config.get("source_language") or config.get("target_language")  # which a header may name
    if has_languages or path.suffix.lower() == ".csv" or not path.is_file():
        return False
    with path.open("rb") as table:
        return not any(b'"' in line or (row < 10 and _NAMES_A_SIDE.search(line)) for row, line in enumerate(table))
