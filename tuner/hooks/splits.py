"""This hook gives every trial the same dev set, where a program holds one out with `datasets`.

TRL splits with no seed at all, and LLaMA-Factory with the training's, which confirmation changes.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
from typing import Any

from .. import session
from . import program

_USUAL_SEED = 42


def hook_datasets(module: Any) -> None:
    if not program.is_in_a_trial():
        return
    numbers = itertools.count()

    def split(original: Any, *arguments: Any, **options: Any) -> Any:
        seed_is_by_place = len(arguments) > list(inspect.signature(original).parameters).index("seed")
        if not seed_is_by_place and options.get("generator") is None:
            options["seed"] = _seed_of_split(next(numbers), options.get("seed"))
        return original(*arguments, **options)

    program.wrap(module.Dataset, "train_test_split", split)


def _seed_of_split(number: int, asked: Any) -> Any:
    """Return the seed that the search's own trials had for this split. They leave it beside their folders."""
    if asked is None:
        return _USUAL_SEED
    file = session.trial_dir().with_name(f".seed_of_split_{number}")
    with contextlib.suppress(OSError, ValueError):
        if os.environ.get(program.FRESH_SEED_VARIABLE):
            return int(file.read_text())
        if not file.exists():
            file.write_text(str(asked))
    return asked
