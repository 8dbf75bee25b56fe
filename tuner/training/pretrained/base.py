"""Read a model's weights once in a worker, and give each trial modules of its own around them."""

import copy
import functools
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from tuner.errors import SettingError, first_line
from tuner.training import precision
from tuner.training.config import TrainConfig
from tuner.training.data.source import stamp
from tuner.training.pretrained import hub

# What each family calls the dropout on its layers' outputs. The first that a model has are set.
_DROPOUT_KEYS = [
    ("conformer_conv_dropout", "hidden_dropout"),
    ("hidden_dropout",),
    ("dropout_rate",),
    ("dropout",),
    ("resid_pdrop", "embd_pdrop", "attn_pdrop"),
    ("attention_dropout",),  # Llama and its kin have no other
]


@dataclass(frozen=True)
class Base:
    kind: str
    """The name of the transformers class that loads the model."""
    source: str
    vocab_size: int | None = None
    """The vocabulary size for a speech model that was only pretrained, and so has none."""
    language: str | None = None
    """The language of the adapter to load, for an MMS model."""


def borrowed_model(base: Base, config: TrainConfig, device: torch.device) -> Any:
    """Return a model whose parameters share the worker's memory. Call `own_trainable` before writing to them.

    On the meta device it has no weights at all, which is enough to check settings against.
    """
    dtype = _frozen_type(base.source, config, device) if config.lora else torch.float32
    # Weights that are trained are copied anyway, so a GPU would hold them twice.
    home = device if config.lora or device.type == "meta" else torch.device("cpu")
    pristine = _pristine(base, home, dtype, stamp(base.source))

    settings = copy.deepcopy(pristine.config)
    if config.dropout is not None:
        _set_dropout(settings.get_text_config(), config.dropout)
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        model = type(pristine)(settings)
    _lend_tensors(pristine, model)
    if model.can_generate():
        model.generation_config = copy.deepcopy(pristine.generation_config)
    return model


def stored_type(source: str) -> torch.dtype:
    return precision.TYPES[hub.stored_precision(source)]


def _frozen_type(source: str, config: TrainConfig, device: torch.device) -> torch.dtype:
    """Return the type of LoRA's frozen weights. Autocast would round them to its own at every use."""
    computed = precision.compute_type(config, device)
    is_short_of_memory = device.type == "cuda" and computed == torch.bfloat16
    return computed if is_short_of_memory or computed == stored_type(source) else torch.float32


@functools.lru_cache(maxsize=1)
def _pristine(base: Base, device: torch.device, dtype: torch.dtype, _stamp: Any) -> Any:
    forget_weights()  # now, as the cache would keep the last model until this one has loaded
    options = {"vocab_size": base.vocab_size} if base.vocab_size else {}
    hub.check_weights(base.source, base.language)
    if device.type == "meta":
        settings = hub.load("AutoConfig", base.source, **options)
        try:
            with device:
                return getattr(transformers, base.kind).from_config(settings)
        except ValueError as error:
            raise SettingError(("model",), f"{base.kind} cannot load '{base.source}': {first_line(error)}") from None
    with torch.random.fork_rng(devices=[]):  # weights that the files lack must not depend on which trial came first
        torch.default_generator.manual_seed(0)
        model = hub.load(base.kind, base.source, dtype=dtype, **options)
        if base.language:
            model.load_adapter(base.language)
    return model.to(device)


def forget_weights() -> None:
    """Drop the worker's cached weights, which then last only as long as the models that have borrowed them."""
    _pristine.cache_clear()


def _set_dropout(settings: Any, rate: float) -> None:
    keys = next((keys for keys in _DROPOUT_KEYS if hasattr(settings, keys[0])), None)
    if keys is None:
        raise SettingError(("dropout",), f"a {settings.model_type} model has no dropout to set. Remove it.")
    for key in keys:
        setattr(settings, key, rate)


def _lend_tensors(lender: torch.nn.Module, model: torch.nn.Module) -> None:
    """Make `model` share the lender's parameters. Buffers are copied, as a forward pass may change them."""
    lent: dict[torch.Tensor, torch.Tensor] = {}  # so that tied weights stay tied
    for name, parameter in lender.named_parameters(remove_duplicate=False):
        if parameter not in lent:
            # As the model was built, since loading unfreezes Marian's fixed positions, which are never saved.
            lent[parameter] = torch.nn.Parameter(parameter.data, model.get_parameter(name).requires_grad)
        _put(model, name, lent[parameter])
    for name, buffer in lender.named_buffers(remove_duplicate=False):
        _put(model, name, buffer.clone())


def _put(model: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, tensor)


def own_trainable(model: torch.nn.Module, device: torch.device) -> None:
    """Move the model to the device, with an fp32 copy of what it trains."""
    model.to(device)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data.to(torch.float32, copy=True)
