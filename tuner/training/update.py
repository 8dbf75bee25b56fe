"""Make one update of the weights.

No value is read back from the device meanwhile, so the device never idles.

A CTC loss, SpecAugment, a pretrained translator's padding masks and data-parallel ranks still wait for the device.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import torch

from tuner.training import precision, ranks
from tuner.training.batch import Batch
from tuner.training.config import TrainConfig
from tuner.training.optimizer import build_optimizer, clip, step_unless
from tuner.training.tasks import Task


class UpdateFigures(NamedTuple):
    """The statistics of one update. The last three fields are 0 or 1."""

    smoothed: float
    true: float
    norm: float
    clipped: float
    skipped: float
    found_scale: float
    """The update was skipped for an fp16 overflow. That is how the loss scale is found, and no sign of divergence."""

    @classmethod
    def read(cls, figures: Sequence[torch.Tensor]) -> list[Self]:
        """Convert what `Updater.update` returned. This waits for the device."""
        return [cls(*row) for row in torch.stack(list(figures)).tolist()]


class Updater:
    def __init__(self, task: Task, config: TrainConfig, device: torch.device) -> None:
        self._task = task
        self._config = config
        self._device = device
        self.optimizer = build_optimizer(task.model, config)
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision.compute_type(config, device) == torch.float16)
        self._one = torch.ones((), device=device)

    def backward(self, batches: Iterable[Batch], divisor: int) -> torch.Tensor:
        """Compute the gradient of these batches and the other ranks'. Return the smoothed and the true loss."""
        self.optimizer.zero_grad()
        sums = torch.zeros(2, dtype=torch.float64, device=self._device)
        for batch in batches:
            with precision.autocast(self._config, self._device):
                loss = self._task.loss(batch, self._config.label_smoothing)
            self.scaler.scale(loss.smoothed / divisor).backward()
            sums += torch.stack([loss.smoothed.detach(), loss.true])
        ranks.sum_gradients(self.parameters)
        ranks.sum_in_place(sums)
        return sums

    def update(self, batches: Iterable[Batch], divisor: int, rate: float) -> torch.Tensor:
        """Make one update, and return the fields of an `UpdateFigures`, still on the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_factor"]
        smoothed, true = self.backward(batches, divisor)

        scale = self.scaler.scale(self._one)  # `get_scale` would wait
        self.scaler.unscale_(self.optimizer)
        self.scaler.update()
        overflowed = self.scaler.scale(self._one) < scale

        norm, clipped = clip(self.optimizer.param_groups, self._config)
        skipped = overflowed | ~smoothed.isfinite() | ~norm.isfinite()
        step_unless(skipped, self.optimizer)
        found_scale = overflowed & smoothed.isfinite() & (scale > 1)
        return torch.stack([smoothed, true, norm, clipped, skipped, found_scale])
