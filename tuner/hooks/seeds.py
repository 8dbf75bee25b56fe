"""Seed a script that does not seed itself, so that every trial makes the same splits and starts from the same weights.

Any seed gives a run that the script could have made. A script that sets its own seed overrules this one.
"""

from __future__ import annotations

import random
from typing import Any

from . import program

_SEED = 0


def hook_torch(torch: Any) -> None:
    if program.brief().is_a_script:
        torch.manual_seed(_SEED)
        random.seed(_SEED)


def hook_numpy(generators: Any) -> None:
    if program.brief().is_a_script:
        generators.seed(_SEED)
