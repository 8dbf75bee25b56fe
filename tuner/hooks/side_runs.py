"""Run pilots and checks one after another in one process, so that only the first pays for imports and loading.

Sharing a process takes a single rank, at most 4 GB of weights to train, and no optimizer that is handed to the Trainer.
"""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from .. import session
from . import digests, program, resuming

_MOST_BYTES = 2**32  # of weights, of which a copy is kept in main memory


class Start:
    """A training as it stands before it begins, to be brought back for the next side run."""

    def __init__(self, modules: list[Any], holders: Iterable[Any], callbacks: list[Any]) -> None:
        """The attributes of each of the `holders` are put back, and the counters of the `callbacks`."""
        self._modules = modules
        self._weights = {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._changing().items()}
        self._frozen = self._digest_of_frozen()
        self._attributes = [(holder, dict(vars(holder))) for holder in holders if holder is not None]
        self._layers = [(layer, _numbers_of(layer)) for module in modules for layer in module.modules()]
        self._callbacks = callbacks
        self._counters = resuming.counters_of(callbacks)
        self._random = resuming.random_state()

    def _named(self, kind: str) -> dict[tuple[int, str], Any]:
        modules = enumerate(self._modules)
        return {(number, name): tensor for number, module in modules for name, tensor in getattr(module, kind)()}

    def _changing(self) -> dict[tuple[int, str], Any]:
        trained = {name: weights for name, weights in self._named("named_parameters").items() if weights.requires_grad}
        return trained | self._named("named_buffers")

    def _digest_of_frozen(self) -> str:
        return digests.of_tensors(one for one in self._named("named_parameters").values() if not one.requires_grad)

    def restore(self) -> bool:
        """Put everything back. Return False if the run has changed what was not kept, as by unfreezing a layer."""
        now = self._changing()
        shapes = [{name: tensor.shape for name, tensor in tensors.items()} for tensors in (now, self._weights)]
        if shapes[0] != shapes[1] or self._digest_of_frozen() != self._frozen:
            return False
        with sys.modules["torch"].inference_mode():  # a buffer that an evaluation has made can be written only so
            for name, tensor in now.items():
                tensor.copy_(self._weights[name])
                tensor.grad = None
        for holder, attributes in self._attributes:
            vars(holder).clear()
            vars(holder).update(attributes)
        for layer, numbers in self._layers:
            vars(layer).update(numbers)
        resuming.set_counters(self._callbacks, copy.deepcopy(self._counters))
        resuming.set_random_state(self._random)
        return True


def _numbers_of(layer: Any) -> dict[str, Any]:
    """Return a layer's counters and switches. One is `training`, which is off if a run is stopped as it validates."""
    return {name: value for name, value in vars(layer).items() if isinstance(value, (int, float))}


def is_small_enough(modules: Iterable[Any]) -> bool:
    """Whether the weights to train can be kept. Those of a lazy layer are not there yet."""
    weights = [one for module in modules for one in module.parameters() if one.requires_grad]
    if any(one.is_meta or sys.modules["torch"].nn.parameter.is_lazy(one) for one in weights):
        return False
    return sum(one.numel() * one.element_size() for one in weights) <= _MOST_BYTES


def run_each(run: Callable[[], Any], start: Start | None, names: list[str], takes_seeds: bool) -> NoReturn:
    """Make this side run and, given its `start`, each further one that the worker hands over.

    Args:
        run: Makes the side run that the brief describes.
        start: The training before the first, or None if it cannot be begun again.
        names: The values in which another run may differ.
        takes_seeds: Whether it may have another seed.
    """
    if start and session.ask_worker({"can_be_reused": {"names": names, "takes_seeds": takes_seeds}}):
        while True:
            with contextlib.suppress(session.TrialStopped):
                run()
            if not (start.restore() and session.ask_worker({"idle": True})):
                break
            program.brief.cache_clear()
    else:
        run()
    raise session.TrialStopped  # what the program does next is for a real model
