"""Read lists of recordings: NeMo, Common Voice, Kaldi, an audiofolder, a dataset, or any table with such columns."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tuner.errors import InputError
from tuner.space.document import Settings
from tuner.training.data import cache
from tuner.training.data.arrow import arrow_records, is_arrow, split_names
from tuner.training.data.source import Dataset, name_of, stamp
from tuner.training.data.tables import NoHeaderError, TableRow, read_records
from tuner.training.tasks.asr.clip import Clip, Findings, as_seconds, tidy
from tuner.training.tasks.asr.headerless import headerless_records
from tuner.training.tasks.asr.kaldi import kaldi_clips
from tuner.training.tasks.asr.locate import located

# A dataset's `audio` holds the sound itself, while its `path` is often one on its maker's machine.
_AUDIO = ("audio_filepath", "file_name", "path", "audio")
_STORED_AUDIO = ("audio", "audio_filepath", "file_name", "path")
_TEXT = ("text", "sentence", "transcription", "transcript")
_STARTS = ("start", "start_time", "start_sec", "start_ms", "begin", "begin_time")
_IN_FOLDER = ("wav.scp", "metadata.csv", "metadata.jsonl", "metadata.tsv")
_MOST_PADDING_SECONDS = 1  # around a clip that was cut from a longer recording


class Columns(Settings):
    audio: str | None = None
    text: str | None = None


def read_clips(source: Dataset | str, role: str, columns: Columns, limit: int | None, findings: Findings) -> list[Clip]:
    """Return the clips that the source describes in full. What is wrong with the other rows goes to `findings`."""
    source = _audiofolder_split(source, role) or source
    usual_audio = _STORED_AUDIO if is_arrow(source) else _AUDIO
    audio_names = (columns.audio,) if columns.audio else usual_audio
    text_names = (columns.text,) if columns.text else _TEXT
    path = Path(name_of(source)).absolute()
    if is_arrow(source):
        manifest = path / "manifest" if path.is_dir() else path  # only its folder matters
        records = _unpacked(source, role, limit, audio_names, text_names)
        clips = _clips(records, ("audio",), ("text",), findings.faults)
    elif (manifest := _manifest_in(path)).suffix == ".scp":
        clips = kaldi_clips(manifest, findings.faults)
    else:
        try:
            rows = read_records(manifest, [audio_names, text_names], findings.notes)
        except NoHeaderError:
            if columns != Columns() or not (rows := headerless_records(manifest, findings.notes)):
                raise
        clips = _clips(rows, audio_names, text_names, findings.faults)
    found = located(list(clips)[:limit], manifest, findings)
    if not found and not findings.faults:
        raise InputError(f"{path}: lists no recordings.")
    return found


def _audiofolder_split(source: Dataset | str, role: str) -> str | None:
    """Return the folder of an audiofolder's split, or None.

    `datasets` reads an audiofolder only with torchcodec and FFmpeg, so we read its manifest ourselves.
    """
    if not isinstance(source, Dataset):
        return None
    folders = (Path(source.dataset, inner, name) for name in split_names(source, role) for inner in ("", "data"))
    return next((str(folder) for folder in folders if any((folder / name).is_file() for name in _IN_FOLDER)), None)


def _manifest_in(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = next((path / name for name in _IN_FOLDER if (path / name).is_file()), None)
    if found is None:
        raise InputError(
            f"{path} is a folder without any of {', '.join(_IN_FOLDER)}. Name the manifest itself, "
            f"or for a dataset write {{dataset: {path.name}}}."
        )
    return found


def _clips(
    records: Iterable[TableRow], audio_names: tuple[str, ...], text_names: tuple[str, ...], faults: list[str]
) -> Iterator[Clip]:
    segmented: set[str] = set()
    for record in records:
        audio = record.get(*audio_names)
        if isinstance(audio, dict):
            audio = audio.get("path")
        if not isinstance(audio, str) or not audio.strip():
            faults.append(f"{record.place}: names no audio file under any of {', '.join(audio_names)}")
            continue
        if not record.has(*text_names):  # unlike an empty one, which is silence
            faults.append(record.lacking("text", text_names))
            continue
        if isinstance(record.get(*text_names), list | dict):
            faults.append(f"{record.place}: the transcript must be one text")
            continue
        offset = record.get("offset")
        duration = record.get("duration")
        if offset is None and record.get(*_STARTS) is not None:
            if audio in segmented:  # a clip that is cut already may only note where it came from
                raise InputError(
                    f"{record.place}: several rows are parts of {audio}, and the unit of their start and end is not "
                    "known. Give each part's `offset` and `duration`, in seconds."
                )
            segmented.add(audio)
        try:  # NeMo's duration is only a note, unless an offset makes the clip part of a longer file
            start = as_seconds(offset or 0)
            seconds = None if offset is None or duration is None else as_seconds(duration)
        except ValueError:
            faults.append(f"{record.place}: offset and duration must be seconds")
            continue
        yield Clip(record.place, Path(audio.strip()), tidy(record.get(*text_names)), start, seconds)


def _unpacked(
    source: Dataset | str, role: str, limit: int | None, audio_names: tuple[str, ...], text_names: tuple[str, ...]
) -> Iterator[TableRow]:
    """Yield the dataset's rows, with the recordings that are stored inside it written out as files."""

    def fill(folder: Path) -> None:
        rows = []
        for number, record in enumerate(itertools.islice(arrow_records(source, role), limit)):
            for what, names in {"audio": audio_names, "text": text_names}.items():
                if not record.has(*names):
                    raise InputError(f"{record.lacking(what, names)}.")
            cells = {"audio": record.get(*audio_names), "text": record.get(*text_names)}
            part = {"offset": record.get("offset"), "duration": record.get("duration")}
            if _write_sound(cells["audio"], folder / str(number)):
                del cells["audio"]  # the file's folder differs from one process to the next
                cells |= part if _is_uncut(folder / str(number), **part) else {}
            else:
                cells |= part | {"start": record.get(*_STARTS)}
            rows.append((record.place, cells))
        (folder / "rows.json").write_text(json.dumps(rows, default=str))

    folder = cache.cached(("recordings", source, role, limit, audio_names, text_names, stamp(source)), fill)
    for number, (place, cells) in enumerate(json.loads((folder / "rows.json").read_text())):
        yield TableRow(place, {"audio": str(folder / str(number))} | cells)


def _is_uncut(path: Path, offset: Any, duration: Any) -> bool:
    """Whether a row stores a whole recording. If it stores only its part, `offset` notes where that came from."""
    import soundfile

    try:
        return offset is not None and soundfile.info(path).duration > as_seconds(duration) + _MOST_PADDING_SECONDS
    except (ValueError, soundfile.SoundFileError):  # a damaged sound is named when it is measured
        return False


def _write_sound(audio: Any, path: Path) -> bool:
    """Write the cell's audio to `path` and return True, or return False if the cell only names a file."""
    content = audio.get("bytes") if isinstance(audio, dict) else audio
    if isinstance(content, bytes):
        path.write_bytes(content)
        return True
    if isinstance(audio, dict) and audio.get("array") is not None and audio.get("sampling_rate"):
        import soundfile

        samples = np.array(audio["array"], np.float32)
        if samples.ndim == 2 and len(samples) < samples.shape[1]:  # channels first
            samples = samples.T
        soundfile.write(path, samples, audio["sampling_rate"], "FLOAT", format="WAV")
        return True
    return False
