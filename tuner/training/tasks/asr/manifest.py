"""Lists of recordings: NeMo, Common Voice, an audiofolder, any table with the right columns, or Kaldi."""

import math
import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.files import read_lines
from tuner.training.tables import read_records

_AUDIO = ("audio_filepath", "file_name", "path", "audio")
_TEXT = ("text", "sentence", "transcription")
_IN_FOLDER = ("wav.scp", "metadata.csv", "metadata.jsonl", "metadata.tsv")


@dataclass(frozen=True)
class Clip:
    place: str
    """The file and line that list it."""
    path: Path
    text: str
    start: float = 0.0
    seconds: float | None = None
    """None: to the end of the file."""


def manifest_in(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = next((path / name for name in _IN_FOLDER if (path / name).is_file()), None)
    if found is None:
        raise InputError(f"{path} is a folder without any of {', '.join(_IN_FOLDER)}. Name the manifest itself.")
    return found


def read_clips(path: Path, faults: list[str]) -> list[Clip]:
    """The clips that the manifest describes in full. What is wrong with the other rows is added to `faults`."""
    path = manifest_in(path)
    clips = list(_kaldi(path, faults) if path.suffix == ".scp" else _table(path, faults))
    if not clips and not faults:
        raise InputError(f"{path}: lists no recordings.")
    return clips


def _tidy(text: Any) -> str:
    return "" if text is None else " ".join(unicodedata.normalize("NFC", str(text)).split())


def _locate(name: str, folder: Path) -> Path:
    # macOS spells accents in file names differently, and Windows its separators.
    forms = [name, *(unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))]
    places = [start / os.path.expanduser(form) for form in forms for start in (folder, folder / "clips")]
    return next(filter(os.path.isfile, places), places[0])


def _time(value: Any) -> float:
    seconds = float(str(value).replace(",", "."))
    if not 0 <= seconds < math.inf:
        raise ValueError
    return seconds


def _first_filled(row: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((row[key] for key in keys if row.get(key) not in (None, "")), None)


def _table(path: Path, faults: list[str]) -> Iterator[Clip]:
    for number, row in read_records(path, [_AUDIO, _TEXT]):
        place = f"{path}:{number}"
        audio = _first_filled(row, _AUDIO)
        text = _first_filled(row, _TEXT)
        if isinstance(audio, dict):
            audio = audio.get("path")
        if not isinstance(audio, str) or not audio.strip():
            faults.append(f"{place}: names no audio file under any of {', '.join(_AUDIO)}")
            continue
        try:  # NeMo's duration is only a note, unless an offset makes the clip part of a longer file
            is_part = row.get("offset") not in (None, "")
            start = _time(row["offset"]) if is_part else 0.0
            seconds = _time(row["duration"]) if is_part and row.get("duration") not in (None, "") else None
        except ValueError:
            faults.append(f"{place}: offset and duration must be seconds")
            continue
        yield Clip(place, _locate(audio.strip(), path.parent), _tidy(text), start, seconds)


def _by_id(path: Path, faults: list[str]) -> dict[str, tuple[str, str]]:
    """For each id that begins a line: the place of the line, and the rest of it."""
    rows: dict[str, tuple[str, str]] = {}
    for number, line in enumerate(read_lines(path), 1):
        if words := line.split(maxsplit=1):
            if words[0] in rows:
                faults.append(f"{path}:{number}: {words[0]} is listed twice")
            rows[words[0]] = f"{path}:{number}", "".join(words[1:]).strip()
    return rows


def _kaldi(path: Path, faults: list[str]) -> Iterator[Clip]:
    recordings = _by_id(path, faults)
    texts = _by_id(path.with_name("text"), faults)
    commands = {key for key, (_, source) in recordings.items() if source.endswith("|") or source.startswith("|")}
    faults += [
        f"{recordings[key][0]}: is a command, which tuner never runs. Name an audio file" for key in sorted(commands)
    ]
    if path.with_name("segments").exists():
        parts = _by_id(path.with_name("segments"), faults)
    else:
        parts = {key: (place, f"{key} 0 -1") for key, (place, _) in recordings.items()}
    faults += [f"{place}: {key} has no audio" for key, (place, _) in texts.items() if key not in parts]
    for key, (place, part) in parts.items():
        try:
            recording, start, end = part.split()
            offset = _time(start)
            seconds = None if end == "-1" else _time(_time(end) - offset)
        except ValueError:
            faults.append(f"{place}: expected an utterance, a recording, a start and a later end")
            continue
        if recording not in recordings:
            faults.append(f"{place}: {recording} is not in {path.name}")
        elif key not in texts:
            faults.append(f"{place}: {key} has no line in `text`")
        elif recording not in commands:
            text_place, transcript = texts[key]
            text = _tidy(transcript)
            audio = _locate(recordings[recording][1], path.parent)
            yield Clip(place if text else text_place, audio, text, offset, seconds)
