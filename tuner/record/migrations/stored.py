"""Read what an older folder holds beside its record."""

import contextlib
import json
from pathlib import Path
from typing import Any

from tuner.record.record import Record
from tuner.result import FORMAT


def read_json(file: Path) -> dict[str, Any]:
    """Return a file's fields, or none if it is missing or damaged."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def format_of(file: Path) -> int:
    """Return the format that a file states. One that states none counts as today's, and its reader will refuse it."""
    stated = read_json(file).get("format")
    return stated if isinstance(stated, int) else FORMAT


def published_checkpoint(folder: Path, record: Record) -> str | None:
    """Return the checkpoint that `best_checkpoint/` was made from. Before format 3, only the summary told."""
    with contextlib.suppress(LookupError, TypeError):
        best = read_json(folder / "summary.json")["best"]
        return record.trials[best["trial"]].checkpoints[best["checkpoint_epoch"]]
    return None
