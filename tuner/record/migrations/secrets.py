"""Take the secrets out of a folder of format 3 or older, which holds those of its config in clear."""

import contextlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tuner.files import write_atomic
from tuner.published import OWNER_ONLY
from tuner.record.record import Record
from tuner.space import secrets
from tuner.space.load import Space
from tuner.space.spec import Spec

_DERIVED = ("trials.csv", "report.html", "optuna.log")  # which the driver writes anew
_QUOTES_AN_ERROR = {"end": "reason", "lost": "cause", "restart": "cause"}


def masked(row: dict[str, Any], found: Collection[str]) -> dict[str, Any]:
    """Return a line of the record with stars over the secrets that an error's text gave away."""
    key = _QUOTES_AN_ERROR.get(row["event"])
    return row | {key: secrets.masked(row[key], found)} if key in row else row


def clean(folder: Path, stored: Spec, space: Space, record: Record) -> None:
    """Mask the secrets in all that tuner wrote, but for the settings and the configs that the user takes away."""
    if not stored.find_secrets():
        return
    from tuner.masking import Masker  # which loads numpy

    masker = Masker({}, stored.find_secrets() | space.find_secrets())
    for pattern in ("summary.json", "events-earlier-*.jsonl", "logs/*", "trials/trial_*.*"):
        masker.mask_files(folder.glob(pattern))
    for name in _DERIVED:
        (folder / name).unlink(missing_ok=True)
    for path in [*folder.glob("best_config*.yaml"), *folder.glob("challenger_config*.yaml")]:
        path.chmod(OWNER_ONLY)
    for trial in record.unended.values():
        if trial.epochs:  # the folder of a trial without epochs may be another config's
            _drop_digest(folder / "trials" / f".{trial.name}.progress")


def _drop_digest(progress: Path) -> None:
    """Let a program that was cut off keep its folder, although the digest of its config covered the secrets."""
    with contextlib.suppress(OSError, ValueError):
        _, epochs = json.loads(progress.read_bytes())
        write_atomic(progress, json.dumps([None, epochs]))
