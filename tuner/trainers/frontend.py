"""A front end is a program that runs the Hugging Face Trainer from a config file, as TRL does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Frontend:
    title: str
    is_its_config: Callable[[Config], bool]
    command: Callable[[Config, Path], str | None]
    """It returns the command for the config in this file, or None if the file does not show it."""
    how_to_give_a_dev_set: Callable[[Config], str | None]
    """It returns advice if the config is known to have no dev set."""
    lora_keys: Mapping[str, str]
    """These are its keys for our `lora.rank`, `alpha`, `dropout` and `modules`."""
    lora_switch: Mapping[str, Any]
    """These settings turn LoRA on."""
    all_linear: Mapping[str, Any]
    """These settings give every linear layer an adapter."""
    warmup_share_key: str = "warmup_steps"
    """This key takes the warmup as a share of the run."""
    names: Mapping[str, str] = field(default_factory=dict)
    """It maps the Trainer's arguments to its keys, where they differ."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """It takes these values where the file is silent."""
    list_of_modules: Callable[[list[str]], Any] = list
    """It writes the names of the layers that get an adapter."""

    def key(self, argument: str) -> str:
        return self.names.get(argument, argument)

    def uses_lora(self, config: Config) -> bool:
        return all(config.get(key, self.defaults.get(key)) in (on, "qlora") for key, on in self.lora_switch.items())


def eval_strategy(config: Config) -> str | None:
    return config.get("eval_strategy") or config.get("evaluation_strategy")  # its name before transformers 4.41
