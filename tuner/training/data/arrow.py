"""Read the rows of a Parquet file or a dataset as Arrow, so that audio needs no decoder from `datasets`."""

import datetime
import glob
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tuner.errors import InputError, first_line, require
from tuner.training.data.source import Dataset
from tuner.training.data.tables import TableRow, column_name

_ROWS_AT_ONCE = 64  # a row may hold a recording
_USUAL_SPLITS = {"train": ["train"], "dev": ["validation", "dev", "valid", "val"], "test": ["test"]}


def is_arrow(source: Dataset | str) -> bool:
    if isinstance(source, Dataset):
        return True
    return _is_parquet(source) or _is_saved(source) or any(Path(source).glob("*.parquet"))


def _is_parquet(path: str) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq")


def _is_saved(path: str) -> bool:
    """Whether the folder was written by `save_to_disk`."""
    return Path(path, "dataset_dict.json").is_file() or Path(path, "state.json").is_file()


def split_names(source: Dataset, role: str) -> list[str]:
    """Return the names that the split may have. `role` is train, dev or test."""
    return [source.split] if source.split else _USUAL_SPLITS[role]


def arrow_records(source: Dataset | str, role: str) -> Iterator[TableRow]:
    if isinstance(source, str) and _is_parquet(source):
        label = source
        tables = _parquet_tables(source)
    else:
        label, dataset = _chosen_split(source, role)
        tables = dataset.with_format("arrow").iter(_ROWS_AT_ONCE)
    rows = (row for table in tables for row in _rows_of(table))
    number = 0
    try:
        for number, row in enumerate(rows, 1):
            yield TableRow(f"{label}, row {number}", {column_name(key): _of_column(cell) for key, cell in row.items()})
    except UnicodeDecodeError:
        raise InputError(f"{label}, row {number + 1}: not UTF-8 text. Mend the row, or leave it out.") from None


def _rows_of(table: Any) -> Iterable[dict[str, Any]]:
    try:
        return table.to_pylist()
    except UnicodeDecodeError:  # one at a time, so that the error comes at its own row
        return (table.slice(index, 1).to_pylist()[0] for index in range(len(table)))


def _of_column(cell: Any) -> Any:
    """A column that is itself a mapping keeps its empty cells, as `translation` does."""
    return {key: _as_saved(value) for key, value in cell.items()} if isinstance(cell, dict) else _as_saved(cell)


def _as_saved(cell: Any) -> Any:
    """Drop the nulls that Arrow gives each mapping in a column for the keys of the others. Make dates text again."""
    if isinstance(cell, datetime.date):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, list) and cell and isinstance(cell[0], tuple):  # Arrow's map type
        cell = dict(cell)
    if isinstance(cell, dict):
        return {key: _as_saved(value) for key, value in cell.items() if value is not None}
    is_nested = isinstance(cell, list) and cell and not isinstance(cell[0], float)  # samples of audio are many
    return list(map(_as_saved, cell)) if is_nested else cell


def _parquet_tables(path: str) -> Iterator[Any]:
    import pyarrow.dataset

    try:
        yield from pyarrow.dataset.dataset(path, format="parquet").to_batches(
            batch_size=_ROWS_AT_ONCE, batch_readahead=0, use_threads=False
        )
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a whole Parquet file ({first_line(error).rpartition(': ')[2]})") from None


def _splits(source: Dataset) -> dict[str, Any]:
    require("hf", "A dataset", "datasets")
    import datasets

    datasets.disable_progress_bars()
    path = Path(source.dataset)
    try:
        if _is_saved(source.dataset):
            loaded = datasets.load_from_disk(source.dataset)
        elif path.is_file():
            loaded = datasets.load_dataset(str(path.parent), data_files=glob.escape(path.name))
        else:
            loaded = datasets.load_dataset(source.dataset, source.name)
    except Exception as error:  # each format and the network have errors of their own
        raise InputError(f"datasets cannot load {source.dataset}: {first_line(error.__cause__ or error)}") from None
    if not isinstance(loaded, datasets.Dataset):
        return dict(loaded)
    # One split that was saved alone. `train_test_split` calls both of its parts train, so the folder's name counts too.
    is_called_like_its_folder = (source.split or "").partition("[")[0] == path.name
    return {path.name if is_called_like_its_folder else str(loaded.split or "train"): loaded}


def _chosen_split(given: Dataset | str, role: str) -> tuple[str, Any]:
    """Return the split's name for messages, and its rows."""
    source = Dataset(dataset=given) if isinstance(given, str) else given
    splits = _splits(source)
    import datasets

    # A path to one table is that table. But a dataset with only training rows has no dev set.
    path = Path(source.dataset)
    is_one_table = isinstance(given, str) or path.is_file() or (path / "state.json").exists()
    if len(splits) == 1 and is_one_table and not source.split:
        return source.dataset, next(iter(splits.values()))
    split = next((name for name in split_names(source, role) if name in splits), source.split or role)
    sizes = {name: len(rows) for name, rows in splits.items()}
    try:
        ranges = datasets.ReadInstruction.from_spec(split).to_absolute(sizes)
    except ValueError:
        raise InputError(
            f"{source.dataset} has no split '{split}', only {', '.join(sizes)}. "
            f'Name one with `split`, or a part of one, as in split: "{next(iter(sizes))}[-10%:]".'
        ) from None
    parts = [splits[part.splitname].select(range(part.from_, part.to)) for part in ranges]
    return f"{source.dataset}, {split}", datasets.concatenate_datasets(parts)
