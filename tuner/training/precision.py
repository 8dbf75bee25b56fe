"""Choose the floating-point format that a run computes in."""

import torch

from tuner.training.config import TrainConfig

TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def compute_type(config: TrainConfig, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return TYPES[config.precision]
    if device.type != "cuda":  # the small models that are trained from scratch are no faster in bf16
        return torch.bfloat16 if config.source and torch.cpu._is_avx512_bf16_supported() else torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def autocast(config: TrainConfig, device: torch.device) -> torch.autocast:
    dtype = compute_type(config, device)
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def set_tf32(config: TrainConfig, device: torch.device) -> None:
    """Set TF32 for matrix products and convolutions. The setting is process-wide, so every trial sets it."""
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high" if config.tf32 else "highest")
        torch.backends.cudnn.allow_tf32 = config.tf32
