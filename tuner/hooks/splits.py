"""Give every run the same dev set where a program splits one off with `datasets`, and give TRL's the right split.

TRL splits with no seed at all. LLaMA-Factory and Axolotl go by the training's, which confirmation changes.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from .. import session
from . import program

_USUAL_SEED = 42  # where nodes cannot tell each other theirs
_DEV_SPLITS = ("validation", "valid", "dev")
_counts: collections.Counter[str] = collections.Counter()
_script_arguments: list[Any] = []
chosen_split: str | None = None
"""The split that takes the place of TRL's `test`, if one does."""


def hook_datasets(module: Any) -> None:
    program.wrap(module.Dataset, "train_test_split", _with_first_seed)
    program.wrap(module.Dataset, "shuffle", _with_first_seed)


def hook_streams(module: Any) -> None:
    program.wrap(module.IterableDataset, "shuffle", _with_first_seed)


def hook_interleaving(module: Any) -> None:
    program.wrap(module, "interleave_datasets", _with_first_seed)


def _with_first_seed(original: Any, *arguments: Any, **options: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **options)
    given = call.arguments
    is_split = original.__name__ == "train_test_split"
    takes_a_seed = given.get("generator") is None and given.get("shuffle", True)
    if original.__name__ == "interleave_datasets":
        takes_a_seed = given.get("probabilities") is not None
    if not takes_a_seed:
        return original(*arguments, **options)
    data = next(iter(given.values()))
    name = str(getattr(data, "num_rows", "all"))  # which tells splits apart where a program caches some of them
    name = name if is_split else f"{original.__name__}_{name}"
    _counts[name] += 1
    given["seed"] = _first_seed(f"{name}_{_counts[name]}", given.get("seed"))
    return original(*call.args, **call.kwargs)


def _first_seed(name: str, asked: Any) -> int:
    """Return the seed that the first trial had for this call. Trials leave theirs beside their folders."""
    own = _drawn_seed() if asked is None else int(asked)
    with contextlib.suppress(OSError), session.trial_dir().with_name(f".seed_of_split_{name}").open("a+") as file:
        if not file.tell():
            print(own, file=file, flush=True)  # of two that begin together, the first line counts for both
        file.seek(0)
        if asked is None or program.brief().fresh_seed is not None:
            return int(file.readline())
    return own


def _drawn_seed() -> int:
    """Return the seed that `datasets` would take from NumPy's state, so a program that seeds NumPy keeps its split."""
    import numpy as np

    state: Any = np.random.get_state()
    np.random.random()
    keys, position = state[1:3]
    return int(keys[position % len(keys)]) if program.brief().shares_run_folder else _USUAL_SEED


def hook_trl(module: Any) -> None:
    def make(original: Any, script_arguments: Any, *arguments: Any, **options: Any) -> None:
        original(script_arguments, *arguments, **options)
        if script_arguments.dataset_test_split == "test":
            _script_arguments.append(script_arguments)

    is_named = any("dataset_test_split" in word for word in sys.argv)
    if program.brief().may_choose_split and not is_named:
        program.wrap(module.ScriptArguments, "__init__", make)


def hook_loading(module: Any) -> None:
    def load(original: Any, *arguments: Any, **options: Any) -> Any:
        loaded = original(*arguments, **options)
        if _script_arguments and isinstance(loaded, Mapping):
            _choose_split(loaded)
        return loaded

    program.wrap(module, "load_dataset", load)
    program.wrap(module, "load_from_disk", load)


def _choose_split(splits: Mapping[str, Any]) -> None:
    global chosen_split
    trained_on = getattr(_script_arguments[-1], "dataset_train_split", "train")
    chosen_split = next((name for name in _DEV_SPLITS if name in splits and name not in trained_on), None)
    if chosen_split:
        session.note("split", f"Trials are compared on the split `{chosen_split}`, so that `test` has no say.")
        for arguments in _script_arguments:
            arguments.dataset_test_split = chosen_split
