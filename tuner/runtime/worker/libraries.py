"""Set the process-wide state of numeric libraries: threads, seeds, torch's default type and accelerate."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl
import wrapt


class Libraries:
    """torch takes seconds to import, so it is set up only if the user's code imports it, and as soon as it does."""

    def __init__(self, threads: int) -> None:
        self.is_device_broken = False
        self._threads = threads
        self._seed: int | None = None
        self._torch: Any = None
        self._default_dtype: Any = None
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
            os.environ[name] = str(threads)
        threadpoolctl.threadpool_limits(threads)  # for the libraries that Ray has already loaded
        wrapt.register_post_import_hook(self._on_torch_imported, "torch")

    @contextlib.contextmanager
    def fresh(self, seed: int) -> Iterator[None]:
        """Give every trial the same start, whichever came before it."""
        self._seed = seed
        random.seed(seed)
        np.random.seed(seed)
        if self._torch:
            self._set_up_torch()
        try:
            yield
        finally:
            _reset_accelerate()
            if self._torch:
                self._torch.set_default_dtype(self._default_dtype)
                self._free_the_device()

    def torch_seed(self) -> int | None:
        """Return the seed that torch was last given. It is the trial's own, unless its function has set another."""
        return self._torch.initial_seed() if self._torch else None

    def _free_the_device(self) -> None:
        try:
            if self._torch.cuda.is_initialized():
                self._torch.cuda.synchronize()  # an error that the function caught, or never came to see, shows here
            self._torch.cuda.empty_cache()
        except RuntimeError:
            self.is_device_broken = True

    def _on_torch_imported(self, torch: Any) -> None:
        self._torch = torch
        if self._seed is not None:  # inside the function, not at the top of its file
            self._set_up_torch()

    def _set_up_torch(self) -> None:
        self._default_dtype = self._torch.get_default_dtype()
        self._torch.set_num_threads(self._threads)
        self._torch.manual_seed(self._seed)


def _reset_accelerate() -> None:
    """accelerate keeps its settings in the process, and raises if the next trial asks for others."""
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
        state.GradientState._reset_state()
