"""`--into`: the user's own file with new values, and a note for each line that changes."""

import codecs
from pathlib import Path
from typing import Any

from tuner.space import dotted, edit
from tuner.space.document import Document


def edited(file: Document, values: dict[str, Any], removals: list[str], notes: list[str]) -> str:
    changes = {}
    for key, value in values.items():
        old = dotted.get(file.data, key)
        if old == "auto":  # the Hugging Face Trainer fills it in, and refuses a file that disagrees with it
            notes.append(f'{key} stays "auto": your training arguments must give {value} (see --to hf).')
        elif value is None:
            removals.append(key)
        elif old != value:
            changes[key] = value
            change = f"added as {value}" if old is dotted.MISSING else f"{old} -> {value}"
            notes.append(f"{key}: {change}")
    removals = [key for key in removals if dotted.get(file.data, key) is not dotted.MISSING]
    notes += [f"{key}: removed (was {dotted.get(file.data, key)})" for key in removals]
    spelt_out: list[str] = []
    with file.blame():
        text = edit.edit(file.text, changes, dict.fromkeys(removals), spelt_out, file.scalars)
    notes += [f"{key}: written out, as it was an alias of a value that changed" for key in spelt_out]
    return _as_it_was_saved(text, Path(file.name).read_bytes())


def _as_it_was_saved(text: str, original: bytes) -> str:
    if b"\r\n" in original:
        text = text.replace("\n", "\r\n")
    if original.startswith(codecs.BOM_UTF8):
        text = "\ufeff" + text
    return text
