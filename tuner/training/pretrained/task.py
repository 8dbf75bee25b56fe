"""Implement what the tasks on a transformers model share: LoRA, gradient checkpointing, saving and loading."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from tuner.errors import SettingError
from tuner.training.batch import Batch
from tuner.training.config import TrainConfig
from tuner.training.data.ragged import Ragged
from tuner.training.loss import Loss, chunked_cross_entropy, cross_entropy, tokens_per_chunk
from tuner.training.pretrained import hub
from tuner.training.pretrained.base import forget_weights, own_trainable, stored_type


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
        self._source = model.name_or_path
        self._adapters = None
        if config.lora:
            from tuner.training.pretrained.lora import Adapters

            self._adapters = Adapters(model, config.lora, whole_layers)
        if config.gradient_checkpointing:
            if not model.supports_gradient_checkpointing:
                raise SettingError(("gradient_checkpointing",), f"{type(model).__name__} has none. Remove it.")
            has_new_name = hasattr(model, "activation_checkpointing_enable")  # transformers 5.17 has only the old one
            enable = model.activation_checkpointing_enable if has_new_name else model.gradient_checkpointing_enable
            enable()
        own_trainable(model, device)

    def save(self, folder: Path) -> None:
        """Save the adapters or, if there are none, a model that opens with plain `from_pretrained`."""
        if self._adapters:
            self._adapters.save(folder)
            return
        for part in (self.model, *self._companions):
            part.save_pretrained(folder)

    def load_to_ship(self, folder: Path) -> None:
        forget_weights()  # or memory would hold the base model as well
        self.load(folder)
        # Weights that a GPU holds in fewer bits than they are stored in would round a part of the adapters away.
        if self._adapters and self.model.dtype in (torch.float32, stored := stored_type(self._source)):
            self._adapters.merge(stored)
            self._adapters = None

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


def loss_of(model: Any, batch: Batch, smoothing: float, **inputs: Any) -> Loss:
    """Run the model, and return the loss at the batch's `positions`.

    The output layer is the largest there is, so it is spared prompts and padding, and gets the rest in chunks.
    A model may go on to scale or cap the logits in its own way. So its own `forward` makes each chunk's logits, with
    a hook that feeds the output layer, and with the decoder's first output in place of running the decoder again.
    """
    positions, targets = batch["positions"], batch["targets"]
    output_layer, decoder = model.get_output_embeddings(), model.get_decoder()
    vocabulary_size = len(output_layer.weight)
    is_one_chunk = len(positions) <= tokens_per_chunk(vocabulary_size) or decoder is model
    seen = {}

    def picked(rows: torch.Tensor) -> torch.Tensor:
        return rows.flatten(0, 1).index_select(0, positions)

    def pick(_: Any, arguments: tuple[torch.Tensor, ...]) -> torch.Tensor:
        seen["hidden"] = picked(arguments[0])
        return seen["hidden"][None] if is_one_chunk else seen["hidden"][None, :1]

    def logits_of(hidden: torch.Tensor) -> torch.Tensor:
        with (
            mock.patch.object(decoder, "forward", lambda *_, **__: seen["decoded"]),
            output_layer.register_forward_pre_hook(lambda *_: hidden[None]),
        ):
            return model(**inputs, use_cache=False).logits.squeeze(0)

    with (
        decoder.register_forward_hook(lambda _, __, output: seen.update(decoded=output)),
        output_layer.register_forward_pre_hook(pick),
    ):
        logits = model(**inputs, use_cache=False).logits
    if "hidden" not in seen:  # a few models use the layer's weights without calling it
        return cross_entropy(picked(logits), targets, smoothing)
    if is_one_chunk:
        return cross_entropy(logits.squeeze(0), targets, smoothing)
    return chunked_cross_entropy(logits_of, vocabulary_size, seen["hidden"], targets, smoothing)
