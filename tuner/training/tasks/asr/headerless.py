"""Read a list of recordings with no header, such as LJSpeech's `id|text|normalized text` or `file|speaker|text`."""

import re
from pathlib import Path

from tuner.errors import InputError
from tuner.files import read_lines
from tuner.training.data.tables import TableRow, split_rows

_RECORDING = re.compile(r".+\.(wav|flac|mp3|ogg|opus)", re.IGNORECASE)
_SAMPLE = 100  # rows, by which the columns are told apart
_NEARLY = 0.6  # of the longest column's letters. A speaker's name has fewer, and a translation as many


def headerless_records(path: Path, notes: list[str]) -> list[TableRow]:
    """Return the rows, or none unless the first names a recording."""
    lines = read_lines(path, [])  # its encoding has been noted
    first = next((line for line in lines if line.strip()), "")
    for delimiter in "|\t;,":
        cells = [cell.strip(' "') for cell in first.split(delimiter)]
        audio = next((column for column, cell in enumerate(cells) if _file_of(cell, path)), None)
        if len(cells) > 1 and audio is not None:
            break
    else:
        return []
    rows = split_rows(path, lines, delimiter, notes, is_raw=delimiter == "|")
    width = len(rows[0][1])
    for number, cells in rows:
        if len(cells) != width:
            raise InputError(
                f"{path}:{number}: has {len(cells)} cells, and the first row {width}. "
                "Put quotes around text that holds the separator, or add a header row."
            )
    letters = {
        column: sum(len(re.findall(r"[^\W\d]", cells[column])) for _, cells in rows[:_SAMPLE])
        for column in range(width)
        if column != audio
    }
    long = [column for column, count in letters.items() if count >= _NEARLY * max(letters.values())]
    is_ljspeech = delimiter == "|" and width == 3 and not _RECORDING.fullmatch(rows[0][1][audio].strip())
    if len(long) > 1 and not is_ljspeech:
        raise InputError(
            f"{path}: has no header, and several columns could be the transcript. Name them in a first row."
        )
    text = 2 if is_ljspeech and letters[2] * 2 > letters[1] else long[-1]
    notes.append(
        f"{path} has no header. Column {audio + 1} is read as the recording, and {text + 1} as its transcript."
    )
    return [
        TableRow(
            f"{path}:{number}", {"path": _file_of(cells[audio].strip(), path) or cells[audio], "text": cells[text]}
        )
        for number, cells in rows
    ]


def _file_of(cell: str, manifest: Path) -> str | None:
    """Return the path that the cell stands for. LJSpeech gives only an id, and keeps its files in `wavs/`."""
    if _RECORDING.fullmatch(cell):
        return cell
    names = [f"wavs/{cell}.wav", f"{cell}.wav"] if re.fullmatch(r"[\w./-]{1,200}", cell) else []
    return next((name for name in names if (manifest.parent / name).is_file()), None)
