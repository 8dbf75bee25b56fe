"""Keep a running average of a model's weights, whose horizon grows with the run.

That takes one more copy of the trainable weights on the device, one in main memory during validation, and one in each
checkpoint. Under plateau decay the raw weights are validated too, which doubles the cost of validation.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tuner.errors import InputError, listing

# Polynomial-decay averaging: update t counts in proportion to about t^8. The average then trails by a tenth of the
# updates so far, and forgets the first ones, so one constant serves a run of any length.
_POWER = 8


class WeightAverage:
    """A running average of a model's weights.

    Call `update()` after each update of the model, and validate and save inside `with average.applied():`.
    Unlike torch's AveragedModel it holds no second model, so frozen weights cost nothing and tied ones stay tied.

    Args:
        model: The model to average, already on its device and with its frozen parts frozen.
        enabled: If false, the average holds nothing and leaves the model alone.
    """

    def __init__(self, model: torch.nn.Module, enabled: bool = True) -> None:
        self._model = model
        self._updates = 0
        self._averages: dict[str, torch.Tensor] = {}
        if enabled:
            for name, tensor in _changing_tensors(model):
                precise = torch.promote_types(tensor.dtype, torch.float32)  # 16 bits would round small steps away
                self._averages[name] = tensor.detach().to(precise, copy=True)

    def model_weights(self) -> dict[str, torch.Tensor]:
        """Return the model's own tensors for the weights that are averaged. They share its memory."""
        if not self._averages:
            return {}
        # Looked up each time, as a module may replace a buffer.
        tensors = dict(self._model.named_parameters()) | dict(self._model.named_buffers())
        return {name: tensors[name].detach() for name in self._averages}

    def update(self) -> None:
        if not self._averages:
            return
        self._updates += 1
        share = (_POWER + 1) / (self._updates + _POWER)  # of the newest weights; all of it at the first update
        newest = [tensor.to(self._averages[name].dtype) for name, tensor in self.model_weights().items()]
        get_ema_multi_avg_fn(decay=1 - share)(list(self._averages.values()), newest, self._updates)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Put the average into the model for the block, and restore the model's own weights after it."""
        if not self._updates:  # there is nothing to average yet
            yield
            return
        raw = {name: tensor.to("cpu", copy=True) for name, tensor in self.model_weights().items()}
        try:
            self._put(self._averages)
            yield
        finally:
            self._put(raw)

    def _put(self, weights: Mapping[str, torch.Tensor]) -> None:
        for name, tensor in self.model_weights().items():
            tensor.copy_(weights[name])

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain values and tensors, which `torch.load` accepts with `weights_only`."""
        return {"updates": self._updates, "weights": dict(self._averages)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved = state_dict["weights"]
        ours = {(name, tensor.shape) for name, tensor in self._averages.items()}
        theirs = {(name, tensor.shape) for name, tensor in saved.items()}
        if unlike := sorted({name for name, _ in ours ^ theirs}):
            raise InputError(
                f"The saved average is of another model, or average_weights has changed. These differ:{listing(unlike)}"
            )
        for name, average in self._averages.items():
            average.copy_(saved[name])
        self._updates = state_dict["updates"]


def _changing_tensors(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield each tensor that training may change, once: trainable parameters, and statistics such as batch norm's."""
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            yield name, parameter
    saved = model.state_dict()
    for name, buffer in model.named_buffers():
        # Not a cache, which is not saved; nor a counter; nor a mask, whose infinities would average to NaN.
        if name in saved and buffer.is_floating_point() and buffer.isfinite().all():
            yield name, buffer
