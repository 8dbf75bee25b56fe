"""Describe where a split comes from: a file, a folder, or a dataset of the `datasets` library."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from tuner.errors import InputError, SettingError
from tuner.space.document import Settings, validate
from tuner.space.paths import EXAMPLE_PREFIX, is_folder_name

_RECORDINGS = {".wav", ".flac", ".mp3", ".ogg", ".opus"}


def existing_path(name: str) -> str:
    """Return the absolute path. A relative one starts at the working directory, which is the space file's folder."""
    if name.startswith(EXAMPLE_PREFIX):
        return name
    path = os.path.abspath(os.path.expanduser(name))
    if not os.path.exists(path):
        raise ValueError(f"no such file: {path}. A relative path starts at the folder of the file that names it.")
    return path


def name_or_folder(name: str) -> str:
    return existing_path(name) if is_folder_name(name, Path()) else name


class Dataset(Settings):
    dataset: Annotated[str, AfterValidator(name_or_folder)]
    """A name on the Hugging Face Hub, or a folder."""
    name: str | None = None
    """One of the dataset's configurations, such as a language."""
    split: str | None = None
    """The default is the split that is named like the key: train, validation or dev, test."""


def _dataset_or_path(value: Any) -> Dataset | str:
    if isinstance(value, str):
        return existing_path(value)
    if not isinstance(value, dict):
        raise ValueError("give a path, or a dataset as {dataset: NAME, split: train}.")
    return validate(Dataset, value)


DataPath = Annotated[str, AfterValidator(existing_path)]
Source = Annotated[Dataset | str, BeforeValidator(_dataset_or_path)]
TooLong = Literal["refuse", "skip", "cut"]
Kind = TypeVar("Kind")


class DataFiles(Settings, Generic[Kind]):
    train: Kind
    dev: Kind
    test: Kind | None = None
    train_limit: int | None = Field(default=None, ge=1)
    """Use only this many examples, from the start."""
    dev_limit: int | None = Field(default=None, ge=1)
    too_long: Literal["refuse", "skip"] = "refuse"
    """What to do with a row that is longer than the model takes."""

    def splits(self) -> dict[str, tuple[Kind, int | None]]:
        """Return the source and the limit of each split that is given."""
        given = {"train": (self.train, self.train_limit), "dev": (self.dev, self.dev_limit)}
        return given if self.test is None else given | {"test": (self.test, None)}

    def notes_on_order(self, split: str, properties: Mapping[str, Sequence[Any]]) -> list[str]:
        """Return a note if a limit took the split's first examples, and they are sorted by one of these properties."""
        _, limit = self.splits()[split]
        for name, values in properties.items():
            if len(values) == limit and _is_sorted(values):
                return [
                    f"data.{split}_limit takes the first {limit:,} examples. They are sorted by {name}, so they may "
                    "be unlike the rest. For a fair sample, shuffle the file."
                ]
        return []


def _is_sorted(values: Sequence[Any]) -> bool:
    """Whether the values rise or fall throughout, and are too many to do so by chance."""
    is_enough = len(values) >= 10 and len(set(values)) >= 3
    return is_enough and list(values) in (sorted(values), sorted(values, reverse=True))


def name_of(source: Dataset | str) -> str:
    return source if isinstance(source, str) else source.dataset


@contextlib.contextmanager
def blaming(split: str) -> Iterator[None]:
    """Re-raise an error in the data as a SettingError at the key that names the split."""
    try:
        yield
    except SettingError:
        raise
    except InputError as error:
        raise SettingError(("data", split), str(error)) from None


def stamp(*sources: Dataset | str | None) -> tuple[Any, ...]:
    """Return a cache key part that changes with the files. It skips recordings, which are many and have their own."""
    files: list[Path] = []
    for source in filter(None, sources):
        path = Path(name_of(source))
        if path.is_file():
            files.append(path)
        elif path.is_dir():
            inside = path.rglob("*") if isinstance(source, Dataset) else path.iterdir()
            files += [file for file in inside if file.suffix.lower() not in _RECORDINGS and file.is_file()]
    return tuple((stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, sorted(files)))
