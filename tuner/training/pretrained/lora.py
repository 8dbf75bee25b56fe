"""Add LoRA adapters through peft, and save, load and merge them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
from transformers.pytorch_utils import Conv1D

from tuner.errors import SettingError, suggest
from tuner.training.config import Lora

_WEIGHTS_FILE = "adapter_model.safetensors"


class Adapters:
    def __init__(self, model: Any, settings: Lora, whole_layers: Sequence[str] = ()) -> None:
        """Add adapters to the model in place, and freeze all else but `whole_layers`. Frozen layers get no adapter."""
        layers = _adaptable_layers(model, whole_layers)
        names = _chosen(list(layers), settings.modules)
        config = peft.LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            lora_dropout=settings.dropout,
            target_modules=names,
            modules_to_save=list(whole_layers) or None,
            fan_in_fan_out=isinstance(layers[names[0]], Conv1D),  # GPT-2 stores its weights transposed
        )
        self._wrapper = peft.get_peft_model(model, config)

    def _weights(self) -> dict[str, torch.Tensor]:
        # Left to decide about embeddings, peft would ask the Hub for the base model's config.
        return peft.get_peft_model_state_dict(self._wrapper, save_embedding_layers=False)

    def save(self, folder: Path) -> None:
        """Save the adapters as peft's `save_pretrained` does, but without its blank model card."""
        self._wrapper.peft_config["default"].save_pretrained(str(folder))
        weights = {name: tensor.contiguous() for name, tensor in self._weights().items()}
        safetensors.torch.save_file(weights, folder / _WEIGHTS_FILE, {"format": "pt"})

    def load(self, folder: Path) -> None:
        peft.set_peft_model_state_dict(self._wrapper, safetensors.torch.load_file(folder / _WEIGHTS_FILE))

    @torch.no_grad()
    def merge(self, stored_type: torch.dtype) -> None:
        """Fold the adapters into the model's weights, rounded to the number format that the model is stored in."""
        own_type = self._wrapper.get_base_model().dtype
        for layer in list(self._wrapper.modules()):
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                weight = layer.get_base_layer().weight
                # On the CPU, as the device may have no room for a layer in fp32. Not in place: weights are shared.
                layer.lora_A.cpu()
                layer.lora_B.cpu()
                merged = weight.cpu().float() + layer.get_delta_weight("default")
                weight.data = merged.to(stored_type).to(weight.dtype).to(weight.device)
            elif isinstance(layer, peft.utils.ModulesToSaveWrapper):  # `unload` puts its `original_module` back
                layer.original_module = layer.modules_to_save["default"].to(stored_type).to(own_type)
        self._wrapper.unload()


def _adaptable_layers(model: Any, whole_layers: Sequence[str]) -> dict[str, torch.nn.Module]:
    output_layer = model.get_output_embeddings()  # often tied to the embeddings, which a merge would then change
    layers: dict[str, torch.nn.Module] = {}
    for name, module in model.named_modules():
        is_linear = isinstance(module, torch.nn.Linear | Conv1D)
        # WavLM's attention takes its layers' weights without calling them, and so would pass an adapter by.
        is_called = model.config.model_type != "wavlm" or ".attention." not in name
        is_left_whole = module is output_layer or name in whole_layers
        if is_linear and is_called and module.weight.requires_grad and not is_left_whole:
            layers[name] = module
    if not layers:
        raise SettingError(("lora",), "the frozen encoder leaves no layer to adapt. Remove it, or freeze_encoder.")
    return layers


def _chosen(names: list[str], endings: list[str] | None) -> list[str]:
    if endings is None:
        return names
    chosen = set()
    for index, ending in enumerate(endings):
        matches = {name for name in names if f".{name}".endswith(f".{ending}")}
        if not matches:
            valid = {name.rpartition(".")[2] for name in names}
            raise SettingError(
                ("lora", "modules", index), f"no layer to adapt is called {ending}. {suggest(ending, valid)}"
            )
        chosen |= matches
    return sorted(chosen)
