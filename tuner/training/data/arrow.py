"""Rows of a Parquet file or of a dataset. They are read as Arrow, so audio needs no decoder of `datasets`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner.errors import InputError, first_line, require
from tuner.training.data.source import Dataset
from tuner.training.data.tables import Record, column_name

_ROWS_AT_ONCE = 64  # a row may hold a recording
_USUAL_SPLITS = {"train": ["train"], "dev": ["validation", "dev", "valid", "val"], "test": ["test"]}


def is_arrow(source: Dataset | str) -> bool:
    return isinstance(source, Dataset) or _is_parquet(source) or _is_saved(source)


def _is_parquet(path: str) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq")


def _is_saved(path: str) -> bool:
    """By `save_to_disk`."""
    return Path(path, "dataset_dict.json").is_file() or Path(path, "state.json").is_file()


def arrow_records(source: Dataset | str, role: str) -> Iterator[Record]:
    """`role` is train, dev or test."""
    if isinstance(source, str):
        source = Dataset(dataset=source)
    if _is_parquet(source.dataset) and not source.split:
        label, tables = source.dataset, _parquet_tables(source.dataset)
    else:
        label, dataset = _load(source, role)
        tables = dataset.with_format("arrow").iter(_ROWS_AT_ONCE)
    rows = (row for table in tables for row in table.to_pylist())
    for number, row in enumerate(rows, 1):
        yield Record(f"{label}, row {number}", {column_name(key): value for key, value in row.items()})


def _parquet_tables(path: str) -> Iterator[Any]:
    import pyarrow.dataset

    try:
        yield from pyarrow.dataset.dataset(path, format="parquet").to_batches(
            batch_size=_ROWS_AT_ONCE, batch_readahead=0, use_threads=False
        )
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: not a whole Parquet file ({first_line(error).rpartition(': ')[2]})") from None


def _load(source: Dataset, role: str) -> tuple[str, Any]:
    """What to call it in messages, and its split."""
    require("hf", "A dataset", "datasets")
    import datasets

    datasets.disable_progress_bars()
    try:
        if _is_saved(source.dataset):
            loaded = datasets.load_from_disk(source.dataset)
        elif _is_parquet(source.dataset):
            loaded = datasets.load_dataset("parquet", data_files=source.dataset)
        else:
            loaded = datasets.load_dataset(source.dataset, source.name)
    except Exception as error:  # each format and the network have errors of their own
        raise InputError(f"datasets cannot load {source.dataset}: {first_line(error.__cause__ or error)}") from None
    if isinstance(loaded, datasets.Dataset):
        if source.split is None or "[" not in source.split:
            _check_only_split(source, loaded)
            return source.dataset, loaded
        loaded = {source.split.partition("[")[0]: loaded}

    split = source.split or next((name for name in _USUAL_SPLITS[role] if name in loaded), role)
    sizes = {name: len(part) for name, part in loaded.items()}
    try:
        ranges = datasets.ReadInstruction.from_spec(split).to_absolute(sizes)
    except ValueError:
        raise InputError(
            f"{source.dataset} has no split '{split}', only {', '.join(sizes)}. "
            f'Name one with `split`, or a part of one, as in split: "{next(iter(sizes))}[-10%:]".'
        ) from None
    parts = [loaded[part.splitname].select(range(part.from_, part.to)) for part in ranges]
    return f"{source.dataset}, {split}", datasets.concatenate_datasets(parts)


def _check_only_split(source: Dataset, loaded: Any) -> None:
    """Else `split: validation` would give the training rows again."""
    if source.split and loaded.split and source.split not in (str(loaded.split), Path(source.dataset).name):
        raise InputError(f"{source.dataset} has no split '{source.split}', only {loaded.split}.")
