"""Parameter groups, the optimizer, and clipping."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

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
        return torch.optim.SGD(groups, momentum=config.betas[0], weight_decay=config.weight_decay)
    kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, betas=config.betas, eps=config.eps, weight_decay=config.weight_decay, fused=True)


def clip(groups: Iterable[Group], config: ClipConfig) -> tuple[float, bool]:
    """Clamp, then limit the norm. Returns the norm between the two, and whether either changed anything.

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
    norms = []
    clipped = False
    for parameters, limit in sets:
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if bound := config.grad_clip_value:
            largest = float(torch.nn.utils.get_total_norm(gradients, math.inf))
            if largest > bound or math.isnan(largest):
                clipped = True
            for gradient in gradients:
                gradient.nan_to_num_(nan=0.0).clamp_(-bound, bound)
        norm = torch.nn.utils.get_total_norm(gradients)
        norms.append(float(norm))
        if 0 < limit < norms[-1] < math.inf:
            torch.nn.utils.clip_grads_with_norm_(parameters, limit, norm)
            clipped = True
    total_norm = math.hypot(*norms)  # the L2 norm of all the sets together
    return total_norm, clipped
