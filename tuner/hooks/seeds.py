"""Seed a script that does not seed itself, so that every trial makes the same splits and starts from the same weights.

Any seed gives a run that the script could have made. A script that sets its own seed overrules this one.
"""

from __future__ import annotations

from typing import Any

from . import program

_SEED = 0


def hook_torch(torch: Any) -> None:
    if program.brief().is_a_script:
        torch.manual_seed(_SEED)


def hook_generators(generators: Any) -> None:
    """Seed `random` or `numpy.random` as it is imported, and so before the script can."""
    if program.brief().is_a_script:
        generators.seed(_SEED)
