"""Hand memory that torch has freed back to the system."""

import ctypes
import time

_SECONDS = 5  # between two releases, as the pages must then be mapped again
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc alone has it
_released_at = time.monotonic()


def release_freed_memory() -> None:
    """Call it often. On the CPU, batches of ever new shapes leave holes in the heap, which add up to gigabytes."""
    global _released_at
    if _trim and time.monotonic() > _released_at + _SECONDS:
        _trim(0)
        _released_at = time.monotonic()
