"""Implements what the tasks on a transformers model share: LoRA, gradient checkpointing, saving and loading."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from tuner.errors import SettingError
from tuner.training.config import TrainConfig
from tuner.training.data.ragged import Ragged
from tuner.training.pretrained import hub
from tuner.training.pretrained.base import own_trainable


class PretrainedTask:
    def __init__(
        self,
        model: Any,
        companions: Sequence[Any],
        config: TrainConfig,
        device: torch.device,
        whole_layers: Sequence[str] = (),
    ) -> None:
        """Wrap a model whose frozen parts are already frozen.

        `companions` are its tokenizer and feature extractor. `whole_layers` are trained in full, even with LoRA.
        """
        self.model = model
        self._companions = companions
        self._adapters = None
        if config.lora:
            from tuner.training.pretrained.lora import Adapters

            self._adapters = Adapters(model, config.lora, whole_layers)
        if config.gradient_checkpointing:
            if not model.supports_gradient_checkpointing:
                raise SettingError(("gradient_checkpointing",), f"{type(model).__name__} has none. Remove it.")
            model.activation_checkpointing_enable()
        own_trainable(model, device)

    def save(self, folder: Path) -> None:
        """Save the adapters or, if there are none, a model that opens with plain `from_pretrained`."""
        if self._adapters:
            self._adapters.save(folder)
            return
        for part in (self.model, *self._companions):
            part.save_pretrained(folder)

    def save_merged(self, folder: Path) -> None:
        """Merge the adapters and save the whole model. After this the task has no adapters, and cannot train on."""
        if self._adapters:
            self._adapters.merge()
            self._adapters = None
        self.save(folder)

    def load(self, folder: Path) -> None:
        if self._adapters:
            self._adapters.load(folder)
            return
        saved = hub.load(type(self.model).__name__, str(folder)).state_dict()
        parameters = self.model.named_parameters(remove_duplicate=False)
        shared = {name for name, parameter in parameters if not parameter.requires_grad}  # with the worker's trials
        own = self.model.state_dict().keys() - shared
        self.model.load_state_dict({name: saved[name] for name in own}, strict=False)


def check_tokens(model: Any, rows: Iterable[Ragged]) -> None:
    """Raise if a token has no embedding. On a GPU, such a token would end the whole process."""
    largest = max(tokens.max() for tokens in rows)
    count = len(model.get_input_embeddings().weight)
    if largest >= count:
        raise SettingError(
            ("model",), f"its tokenizer gives token {largest}, but it has {count} embeddings. Resize them, and save it."
        )


def logits_at(positions: torch.Tensor, model: Any, **inputs: Any) -> torch.Tensor:
    """Return the logits at `positions` only, as [positions, vocabulary].

    The output layer is the largest there is, so it is spared prompts and padding. A hook does the picking, as a model
    may go on to scale or cap the logits in its own way.
    """

    def picked(rows: torch.Tensor) -> torch.Tensor:
        return rows.flatten(0, 1).index_select(0, positions)

    with model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: picked(hidden[0])[None]):
        logits = model(**inputs, use_cache=False).logits
    was_picked = logits.shape[:2] == (1, len(positions))  # a few models use the layer's weights without calling it
    return logits.squeeze(0) if was_picked else picked(logits)
