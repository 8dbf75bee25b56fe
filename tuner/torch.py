"""Helpers for your own PyTorch loop. They take a trial's config, or what `tuner.load_best` returns."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from tuner.curves import Goal, Mode, known_mode
from tuner.errors import InputError
from tuner.trainers.registry import recognize
from tuner.training import ranks
from tuner.training.average import WeightAverage
from tuner.training.optimizer import clip
from tuner.training.schedule import Schedule

__all__ = ["build_average", "build_scheduler", "clip_gradients", "sum_over_ranks"]


class Scheduler(torch.optim.lr_scheduler.LRScheduler):
    """A PyTorch learning rate scheduler that follows a config's schedule. Create it with `build_scheduler`.

    Call `step()` after each update and, for exponential and plateau, `validated(value)` after each validation.

    Args:
        optimizer: The optimizer whose learning rates are set.
        schedule: The schedule to follow.
        mode: "min" if lower validation values are better, or "max" if higher ones are.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, schedule: Schedule, mode: Mode) -> None:
        self._schedule = schedule
        self._goal = Goal("value", mode)
        self._validations: list[tuple[int, float]] = []
        self._decays = 0
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        rate = self._schedule.rate(self.last_epoch, self._decays)
        return [rate * group.get("lr_factor", 1.0) for group in self.optimizer.param_groups]

    def validated(self, value: float) -> None:
        self._validations.append((self.last_epoch, self._goal.cost(float(value))))
        self._apply()

    def _apply(self) -> None:
        self._decays = self._schedule.decays(self._validations)
        self._last_lr = []
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate
            self._last_lr.append(rate)

    def state_dict(self) -> dict[str, Any]:
        """Return the state as plain values, which `torch.load` accepts with `weights_only`."""
        return {"step": self.last_epoch, "validations": [list(pair) for pair in self._validations]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["step"]
        self._validations = [(step, cost) for step, cost in state_dict["validations"]]
        self._apply()


def build_scheduler(
    optimizer: torch.optim.Optimizer,
    config: Mapping[str, Any],
    total_steps: int | None = None,
    *,
    width: int | None = None,
    mode: Mode | None = None,
) -> Scheduler:
    """Build the learning rate scheduler that the config describes.

    It sets each parameter group's rate to the schedule's, times the group's `lr_factor` if it has one.

    Args:
        optimizer: The optimizer to schedule. Its first group's rate is the peak if the config has no learning rate.
        config: A trial's config, or what `tuner.load_best` returns.
        total_steps: The number of updates in the run. `linear`, `cosine`, `wsd` and `warmup_ratio` need it.
        width: The model's hidden size. `noam` needs it.
        mode: Whether plateau decay wants lower ("min") or higher ("max") values. The default is the config's mode,
            then the usual one for its metric, then "min".

    Returns:
        A scheduler to `step()` after each update.

    Raises:
        InputError: A schedule setting is invalid, `total_steps` is below 1, or a needed argument is missing.
    """
    recipe = recognize(config)
    recipe.settings.setdefault("learning_rate", optimizer.param_groups[0]["lr"])
    if total_steps is not None and total_steps < 1:
        raise InputError(f"total_steps must be at least 1, not {total_steps}.")
    config_mode = config.get("mode")
    if config_mode not in ("min", "max"):
        config_mode = known_mode(str(config.get("metric")))
    return Scheduler(optimizer, recipe.schedule(total_steps, width), mode or config_mode or "min")


def build_average(model: torch.nn.Module, config: Mapping[str, Any]) -> WeightAverage:
    """Build a running average of the model's weights.

    Args:
        model: The model to average. Move it to its device, and freeze what is to be frozen, before this call.
        config: A trial's config, or what `tuner.load_best` returns.

    Returns:
        The average, which does nothing unless the config has `average_weights: true`.

    Raises:
        InputError: The config's `average_weights` is invalid.
    """
    return WeightAverage(model, enabled=recognize(config).average_config().average_weights)


def clip_gradients(
    parameters: torch.nn.Module | torch.optim.Optimizer | Iterable[torch.Tensor], config: Mapping[str, Any]
) -> float:
    """Clamp the gradients to `grad_clip_value`, then limit their norm to `grad_clip`.

    Under a GradScaler, call `unscale_` first.

    Args:
        parameters: A model, an optimizer or the parameters themselves. With an optimizer, a parameter group's own
            `grad_clip` is honoured.
        config: A trial's config, or what `tuner.load_best` returns.

    Returns:
        The gradient norm after clamping and before the norm is limited.

    Raises:
        InputError: A clipping setting is invalid.
    """
    if isinstance(parameters, torch.optim.Optimizer):
        groups = parameters.param_groups
    elif isinstance(parameters, torch.nn.Module):
        groups = [{"params": parameters.parameters()}]
    else:
        groups = [{"params": parameters}]
    norm = clip(groups, recognize(config).clip_config())[0]
    return float(norm)


def sum_over_ranks(*values: float | torch.Tensor) -> Any:
    """Sum each value over all data-parallel ranks. Every rank must call this.

    Sum, then divide once: `loss, tokens = sum_over_ranks(loss, tokens)` and perplexity is `exp(loss / tokens)`.

    Args:
        *values: This rank's numbers or one-element tensors.

    Returns:
        One float for one value, or else a tuple of floats.
    """
    sums = ranks.total([float(value.item() if isinstance(value, torch.Tensor) else value) for value in values])
    return sums[0] if len(sums) == 1 else tuple(sums)
