"""Build the parameter groups and the optimizer, and clip gradients."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from tuner.errors import SettingError
from tuner.training.config import ClipConfig, ParamGroup, TrainConfig

Group = Mapping[str, Any]


def group_parameters(model: torch.nn.Module, rules: Sequence[ParamGroup]) -> list[dict[str, Any]]:
    left = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = []
    for index, rule in enumerate(rules):
        names = [name for name in left if re.search(rule.match, name)]
        if not names:
            some = ", ".join(list(left)[:: max(1, len(left) // 4)])
            raise SettingError(
                ("param_groups", index, "match"), f"'{rule.match}' matches no parameter left. Some names: {some}."
            )
        groups.append({"params": [left.pop(name) for name in names]} | rule.model_dump(exclude_none=True))
    if left:
        groups.append({"params": list(left.values()), "lr_factor": 1.0})
    return groups


def build_optimizer(model: torch.nn.Module, config: TrainConfig) -> torch.optim.Optimizer:
    groups = group_parameters(model, config.param_groups)
    if config.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, momentum=config.betas[0], weight_decay=config.weight_decay, fused=True)
        _start_momentum(optimizer)
        return optimizer
    kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, betas=config.betas, eps=config.eps, weight_decay=config.weight_decay, fused=True)


def _start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Create zero momentum buffers, which fused SGD would leave unwritten if its first step were skipped."""
    for group in optimizer.param_groups:
        if not group.get("momentum"):
            continue
        for parameter in group["params"]:
            optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))


def step_unless(skip: torch.Tensor, optimizer: torch.optim.Optimizer) -> None:
    """Step unless `skip` is true. As under GradScaler, the fused optimizer reads `found_inf` on the device."""
    optimizer.found_inf = skip.float()  # type: ignore[attr-defined]
    optimizer.step()


def save_moments(optimizer: torch.optim.Optimizer, path: Path) -> None:
    moments = {
        f"{index}.{name}": tensor
        for index, state in optimizer.state_dict()["state"].items()
        for name, tensor in state.items()
        if tensor is not None
    }
    safetensors.torch.save_file(moments, path)


def load_moments(optimizer: torch.optim.Optimizer, path: Path) -> None:
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in safetensors.torch.load_file(path).items():
        index, name = key.split(".")
        moments.setdefault(int(index), {})[name] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    _start_momentum(optimizer)


def clip(groups: Iterable[Group], config: ClipConfig) -> tuple[torch.Tensor, torch.Tensor]:
    """Clamp the gradients, then limit their norm. Return the norm between the two, and whether either had an effect.

    A group with its own `grad_clip` is limited alone; the others share the global limit.
    """
    shared: list[torch.Tensor] = []
    sets = [(shared, config.grad_clip)]
    for group in groups:
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        if "grad_clip" in group:
            sets.append((parameters, group["grad_clip"]))
        else:
            shared += parameters
    results = [_clip_set(parameters, limit, config.grad_clip_value) for parameters, limit in sets if parameters]
    if not results:
        return torch.tensor(0.0), torch.tensor(False)
    norms, clipped = zip(*results, strict=True)
    return torch.linalg.vector_norm(torch.stack(norms)), torch.stack(clipped).any()


def _clip_set(parameters: list[torch.Tensor], limit: float, bound: float) -> tuple[torch.Tensor, torch.Tensor]:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    clipped = gradients[0].new_zeros((), dtype=torch.bool)
    if bound:
        largest = torch.nn.utils.get_total_norm(gradients, math.inf)
        clipped = (largest > bound) | largest.isnan()
        for gradient in gradients:
            gradient.nan_to_num_(nan=0.0).clamp_(-bound, bound)
    norm = torch.nn.utils.get_total_norm(gradients)
    if limit:
        is_over = (norm > limit) & norm.isfinite()
        # On a GPU, scaling by 1 costs less than waiting to learn that it is not needed.
        if not norm.is_cpu or is_over:
            torch.nn.utils.clip_grads_with_norm_(parameters, limit, torch.where(is_over, norm, 0.0))
        clipped |= is_over
    return norm, clipped
