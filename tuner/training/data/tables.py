"""Read the rows of CSV, TSV and JSON-lines files as programs and spreadsheets save them, with line numbers."""

import csv
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.files import read_lines
from tuner.space import dotted
from tuner.space.dotted import MISSING

csv.field_size_limit(2**31 - 1)  # a cell may hold a book

Row = tuple[int, list[str]]
JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
_QUOTED = re.compile(r'"([^"]|"")*"')
_QUOTED_OVER_LINES = re.compile(r'(?:^|(?<=\t))"(?:[^"]|"")*+"(?=\t|$)', re.MULTILINE)
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|sum|count|summe|gesamt|totale|totaal|somme)\W*(\d+( \w+)?\)?)?", re.IGNORECASE
)
_PADDED_QUOTE = re.compile(r'[,;] +"(?![",;]|$)')
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")
_MOST_TITLE_ROWS = 19
_FIGURE = re.compile(r"[-+\d\s.,:%]*")


class NoHeaderError(InputError):
    pass


def split_rows(
    path: Path, lines: Sequence[str], delimiter: str, notes: list[str], is_raw: bool = False, is_padded: bool = True
) -> list[Row]:
    """Return the line number and the cells of each row that is not empty.

    With `is_raw`, a quote is always text. With `is_padded`, a space after a separator is no part of the cell.
    """
    if is_raw or (delimiter == "\t" and not _is_quoted(path, lines, notes)):
        rows = [(number, line.split(delimiter)) for number, line in enumerate(lines, 1) if line.strip(f"{delimiter} ")]
    else:
        rows = _csv_rows(path, lines, delimiter, is_padded)
    if len(rows) > 1 and _is_total(rows[-1][1]):
        number, _ = rows.pop()
        notes.append(f"{path}:{number} is taken for a row of totals, and left out.")
    return rows


def _is_total(cells: list[str]) -> bool:
    words = [cell.strip() for cell in cells if not _FIGURE.fullmatch(cell)]
    return len(cells) > 1 and len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))


def _is_quoted(path: Path, lines: Sequence[str], notes: list[str]) -> bool:
    """Whether a TSV's quotes are a spreadsheet's. In most TSV files they are text."""
    rows = [line.split("\t") for line in lines if line.strip()]
    cells = [cell for row in rows for cell in row if cell]
    quoted = [cell for cell in cells if '"' in cell]
    if not quoted:
        return False
    is_csv = path.suffix.lower() == ".csv" and len(cells) == len(rows)  # of one column, which shows no separator
    if is_csv or not all(map(_QUOTED.fullmatch, quoted)):  # then only a cell of several lines can explain them
        is_ragged = len(set(map(len, rows))) > 1
        return (is_csv or is_ragged) and '"' not in _QUOTED_OVER_LINES.sub("", "\n".join(lines))
    if len(quoted) * 2 > len(cells) or any('""' in cell[1:-1] for cell in quoted):
        return True
    # Excel wraps just the cells that hold a comma, or in some countries a semicolon. A quotation is wrapped too.
    is_excels = any(all((mark in cell) == ('"' in cell) for cell in cells) for mark in ",;")
    number = next(number for number, line in enumerate(lines, 1) if '"' in line)
    if is_excels:
        notes.append(f"{path}:{number}: the quotes around such cells are taken for a spreadsheet's, and left out.")
    else:
        notes.append(
            f"{path}:{number}: the quotes around such cells are kept as text. If they are not, save it as CSV."
        )
    return is_excels


def _csv_rows(path: Path, lines: Sequence[str], delimiter: str, is_padded: bool) -> list[Row]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=is_padded, strict=True)
    rows = []
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f'{path}:{start}: a quote is not closed ({error}). Write a quote in text as "".') from None
    return rows


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


@dataclass(frozen=True)
class TableRow:
    place: str
    """The file and the line or row number, for messages."""
    cells: dict[str, Any]
    """The cells, keyed by `column_name`."""

    def get(self, *names: str) -> Any:
        """Return the first filled cell of these columns, or None. A dot reaches into a column that holds mappings."""
        return next(filter(_is_filled, map(self._find, names)), None)

    def has(self, *names: str) -> bool:
        return any(self._find(name) is not MISSING for name in names)

    def _find(self, name: str) -> Any:
        outer, dot, inner = name.partition(".")
        return self.cells.get(column_name(name), dotted.get(self.cells, column_name(outer) + dot + inner))

    def lacking(self, what: str, names: Sequence[str]) -> str:
        """Return the error message for a row that has none of these columns."""
        columns = ", ".join(dotted.flatten(self.cells))
        return f"{self.place}: has no {' or '.join(names)}, only {columns}. Name the column with data.columns.{what}"


def _is_filled(value: Any) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)  # how pandas writes an empty cell
    return not is_nan and value not in (MISSING, None, "")


def json_records(path: Path, lines: Sequence[str]) -> Iterator[TableRow]:
    """Yield the rows of a file that has one JSON object on each line, or one list of objects."""
    if next((line for line in lines if line.strip()), "").lstrip().startswith("["):
        items = _parsed(path, 1, "\n".join(lines))
        places = ((f"{path}, row {number}", item) for number, item in enumerate(items, 1))
    else:
        filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        places = ((f"{path}:{number}", _parsed(path, number, line)) for number, line in filled)
    has_escapes = any("\\ud" in line or "\\uD" in line for line in lines)
    for place, row in places:
        if not isinstance(row, dict):
            raise InputError(f"{place}: not a JSON object. Write one {{...}} on each line.")
        if has_escapes and _HALF_A_PAIR.search(json.dumps(row, ensure_ascii=False)):
            raise InputError(f"{place}: has half of a character, as when an emoji is cut in two. Remove its \\ud…")
        yield TableRow(place, {column_name(key): value for key, value in row.items()})


def _parsed(path: Path, first_line: int, text: str) -> Any:
    try:
        return json.loads(text.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        number = first_line + getattr(error, "lineno", 1) - 1
        problem = getattr(error, "msg", "too deep")
        raise InputError(f"{path}:{number}: not JSON ({problem}). Write one whole object on each line.") from None


def read_records(
    path: Path, wanted: Sequence[Sequence[str]], notes: list[str], is_table: bool = True, keeps_spaces: bool = False
) -> Iterable[TableRow]:
    """Read a table's rows by column name. Its header is the first row with a name from each of `wanted`.

    Args:
        path: A CSV, TSV or JSON file.
        wanted: For each column that is needed, the names that it may have.
        notes: This gets what the user should know of how the file was read.
        is_table: If false, the file may be plain text, and so only titles may stand above a header.
        keeps_spaces: Whether a cell may begin with a space, as a completion does.
    """
    lines = read_lines(path, notes)
    first_line = next((line for line in lines if line.strip()), "")
    if first_line.lstrip().startswith(("{", "[")) and (is_table or "\t" not in first_line):
        return json_records(path, lines)
    for index, line in enumerate(lines[: _MOST_TITLE_ROWS + 1]):
        for delimiter in "\t,;|":
            names = [column_name(cell) for cell in _split(line, delimiter)]
            if not all(set(names) & set(map(column_name, options)) for options in wanted):
                continue
            filled_above = [sum(map(bool, _split(above, delimiter))) for above in lines[:index]]
            cells_of_a_title = 1 if len(names) > 1 else 0  # above a single column, a title would look like a row
            if is_table or max(filled_above, default=0) <= cells_of_a_title:
                # The lines down to the header are blanked, not dropped, so that rows keep their line numbers.
                below = [""] * (index + 1) + lines[index + 1 :]
                is_padded = not keeps_spaces or f"{delimiter} " in line or any(map(_PADDED_QUOTE.search, below))
                body = split_rows(path, below, delimiter, notes, line.startswith("client_id\t"), is_padded)
                return [TableRow(f"{path}:{number}", _cells(path, number, names, cells)) for number, cells in body]
    needs = " and one of ".join(", ".join(options) for options in wanted)
    found = f"The first line is {lines[0]!r:.80}" if lines else "The file is empty"
    raise NoHeaderError(f"{path}:1: no header row names one of {needs}. {found}. For other names, set data.columns.")


def has_several_columns(path: Path) -> bool:
    """Whether a separator divides each of the file's first rows into the same number of cells."""
    lines = read_lines(path, [])
    for delimiter in "\t,;":
        rows = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter)
        widths = [len(cells) for cells in itertools.islice(filter(None, rows), _MOST_TITLE_ROWS)]
        if len(widths) > 1 and min(widths) == max(widths) > 1:
            return True
    return False


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _cells(path: Path, number: int, names: list[str], cells: list[str]) -> dict[str, str]:
    after_names = max(index for index, name in enumerate(names) if name) + 1
    surplus = cells[len(names) :] + cells[after_names : after_names + 1]
    if any(cell.strip() for cell in surplus):
        raise InputError(
            f"{path}:{number}: more cells than the header has names. Put quotes around text that holds the separator."
        )
    return dict(zip(names, cells, strict=False))
