"""Helpers for your own torch loop. They take a trial's config, or what `tuner.load_best` returns."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from tuner.curves import Goal, Mode, known_mode
from tuner.errors import InputError
from tuner.trainers.dialects import recognize
from tuner.training import ranks
from tuner.training.average import WeightAverage
from tuner.training.optimizer import clip
from tuner.training.schedule import Schedule

__all__ = ["Scheduler", "WeightAverage", "build_average", "build_scheduler", "clip_gradients", "sum_over_ranks"]


class Scheduler(torch.optim.lr_scheduler.LRScheduler):
    """Call `step()` after each update and, for exponential and plateau, `validated(value)` after each validation."""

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
        """Plain values, which `torch.load` takes with `weights_only`."""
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
    """The config's schedule. It sets each group's rate to the schedule's, times the group's `lr_factor` if any.

    `total_steps` is needed for `linear`, `cosine`, `wsd` and `warmup_ratio`, and the model's `width` for `noam`.
    `mode` says whether plateau decay wants lower or higher values: by default the config's, or else "min".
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
    """A running average of the model's weights, which does nothing unless the config has `average_weights: true`.

    Build it once the model is on its device, and what is to be frozen is frozen.
    """
    return WeightAverage(model, enabled=recognize(config).average_config().average_weights)


def clip_gradients(
    parameters: torch.nn.Module | torch.optim.Optimizer | Iterable[torch.Tensor], config: Mapping[str, Any]
) -> float:
    """Clamp by `grad_clip_value`, then limit the norm to `grad_clip`. Returns the norm before that limit.

    Under a GradScaler, call `unscale_` first. Given an optimizer, a group's own `grad_clip` is honoured.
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
    """Each value summed over all ranks: one float for one value, else a tuple. Every rank must call it.

    Sum, then divide once: `loss, tokens = sum_over_ranks(loss, tokens)` and perplexity is `exp(loss / tokens)`.
    """
    sums = ranks.total([float(value.item() if isinstance(value, torch.Tensor) else value) for value in values])
    return sums[0] if len(sums) == 1 else tuple(sums)
