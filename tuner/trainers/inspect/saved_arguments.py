"""Read the settings that the Hugging Face Trainer saves beside a model, without torch and without running any code."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

from tuner.errors import InputError, first_line
from tuner.hooks.setup import ADAPTER_SETTINGS, TRAINING_SETTINGS, as_setting

LENGTH_AND_BATCH = {"num_train_epochs", "max_steps", "per_device_train_batch_size", "gradient_accumulation_steps"}


class _Inert(dict[Any, Any]):
    """A stand-in for every class in the pickle. One that is made from a single value, as an enum is, is that value."""

    def __new__(cls, *values: Any) -> Any:
        return values[0] if len(values) == 1 else super().__new__(cls)

    def __init__(self, *values: Any) -> None:
        super().__init__()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_enum_by_name = (module, name) in (("builtins", "getattr"), ("__builtin__", "getattr"))
        return (lambda _, member: member.lower()) if is_enum_by_name else _Inert

    def persistent_load(self, pid: Any) -> None:
        return None


def saved_arguments(folder: Path) -> dict[str, Any]:
    """Return the settings that make a training what it is, as far as the folder holds them."""
    found: dict[str, Any] = {}
    arguments, adapter = folder / "training_args.bin", folder / "adapter_config.json"
    try:
        if arguments.is_file():
            with zipfile.ZipFile(arguments) as archive:
                name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
                saved = vars(_Unpickler(archive.open(name)).load())
            found = {"peft_type": None} | _picked(saved, TRAINING_SETTINGS | LENGTH_AND_BATCH)
        if adapter.is_file():
            found |= _picked(json.loads(adapter.read_bytes()), ADAPTER_SETTINGS)
    except Exception as error:  # a damaged pickle may raise anything
        raise InputError(f"the settings in {folder} cannot be read ({first_line(error):.100}).") from None
    return found


def _picked(settings: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: as_setting(value) for name, value in settings.items() if name in names}
