"""This hook gives every trial the same dev set, where a program holds one out with `datasets`.

TRL splits with no seed at all, and LLaMA-Factory with the training's, which confirmation changes.
"""

from __future__ import annotations

import collections
import contextlib
import inspect
import os
from typing import Any

from .. import session
from . import program

_USUAL_SEED = 42  # where nodes cannot tell each other theirs


def hook_datasets(module: Any) -> None:
    if not program.is_in_a_trial():
        return
    counts: collections.Counter[int] = collections.Counter()

    def split(original: Any, *arguments: Any, **options: Any) -> Any:
        seed_is_by_place = len(arguments) > list(inspect.signature(original).parameters).index("seed")
        if not seed_is_by_place and options.get("generator") is None and options.get("shuffle", True):
            rows = len(arguments[0])  # which tells splits apart where a program caches some of them
            counts[rows] += 1
            options["seed"] = _seed_of_split(f"{rows}_{counts[rows]}", options.get("seed"))
        return original(*arguments, **options)

    program.wrap(module.Dataset, "train_test_split", split)


def _seed_of_split(name: str, asked: Any) -> int:
    """Return the seed that the first trial had for this split. Trials leave theirs beside their folders."""
    own = _drawn_seed() if asked is None else int(asked)
    with contextlib.suppress(OSError), session.trial_dir().with_name(f".seed_of_split_{name}").open("a+") as file:
        if not file.tell():
            print(own, file=file, flush=True)  # of two that begin together, the first line counts for both
        file.seek(0)
        if asked is None or os.environ.get(program.FRESH_SEED_VARIABLE):
            return int(file.readline())
    return own


def _drawn_seed() -> int:
    """Return the seed that `datasets` would take from NumPy's state, so a program that seeds NumPy keeps its split."""
    import numpy as np

    state: Any = np.random.get_state()
    np.random.random()
    keys, position = state[1:3]
    return _USUAL_SEED if os.environ.get(program.UNSHARED_VARIABLE) else int(keys[position % len(keys)])
