"""Keep Python's garbage collector from walking the objects of imported libraries again and again."""

import atexit
import contextlib
import gc
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python's own figure is 700, or 2,000 since 3.13


@contextlib.contextmanager
def seldom() -> Iterator[None]:
    """Collect seldom in this block. Importing torch and transformers then takes a quarter less time.

    It is not for training, where garbage may hold tensors.
    """
    usual = gc.get_threshold()
    raised = (_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    if usual[0]:  # 0 turns the collector off
        gc.set_threshold(*raised)
    try:
        yield
    finally:
        if gc.get_threshold() == raised:  # or else the imported code has chosen its own
            gc.set_threshold(*usual)


def not_at_exit() -> None:
    """Spare this process its last collection, which takes a second once torch is loaded."""
    atexit.register(gc.freeze)
