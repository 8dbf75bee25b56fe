"""Read a Kaldi data folder: wav.scp, text, and perhaps segments."""

from collections.abc import Iterator
from pathlib import Path

from tuner.files import read_lines
from tuner.training.tasks.asr.clip import Clip, as_seconds, tidy


def _by_id(path: Path, faults: list[str]) -> dict[str, tuple[str, str]]:
    """Map each id that begins a line to the line's location and the rest of the line."""
    rows: dict[str, tuple[str, str]] = {}
    for number, line in enumerate(read_lines(path), 1):
        if words := line.split(maxsplit=1):
            if words[0] in rows:
                faults.append(f"{path}:{number}: {words[0]} is listed twice")
            rows[words[0]] = f"{path}:{number}", "".join(words[1:]).strip()
    return rows


def kaldi_clips(path: Path, faults: list[str]) -> Iterator[Clip]:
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
            offset = as_seconds(start)
            seconds = None if end == "-1" else as_seconds(as_seconds(end) - offset)
        except ValueError:
            faults.append(f"{place}: expected an utterance, a recording, a start and a later end")
            continue
        if recording not in recordings:
            faults.append(f"{place}: {recording} is not in {path.name}")
        elif key not in texts:
            faults.append(f"{place}: {key} has no line in `text`")
        elif recording not in commands:
            yield Clip(place, Path(recordings[recording][1]), tidy(texts[key][1]), offset, seconds)
