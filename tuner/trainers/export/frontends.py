"""This module fits the Trainer's arguments to a file of TRL, LLaMA-Factory or Axolotl: their names, and LoRA's keys."""

from typing import Any

from tuner.errors import InputError
from tuner.space.document import validate
from tuner.trainers.config_files import frontend_of
from tuner.trainers.frontend import Config, Frontend
from tuner.training.config import Lora

_EPOCHS = 3  # the Trainer's default


def in_its_names(frontend: Frontend, values: dict[str, Any], removals: list[str]) -> dict[str, Any]:
    """Return the values under the front end's keys. A key that would override them is added to `removals`."""
    renamed = {frontend.key(key): value for key, value in values.items()}
    if 0 < renamed.get("warmup_steps", 0) < 1 and frontend.warmup_share_key != "warmup_steps":
        renamed[frontend.warmup_share_key] = renamed.pop("warmup_steps")
        removals.append("warmup_steps")
    removals[:] = [key for key in removals if key not in renamed]
    return renamed


def from_another(source: Frontend, config: Config, into: Config, values: dict[str, Any]) -> dict[str, Any]:
    """Return the values that a front end's config passes on, without its own keys and with the length of its run."""
    kept = {key: value for key, value in values.items() if key in into or key not in source.lora_keys.values()}
    if source.warmup_share_key == "warmup_ratio" and "warmup_ratio" in kept.keys() - into.keys():
        share = kept.pop("warmup_ratio")  # transformers 5 has no such argument
        kept["warmup_steps"] = kept.get("warmup_steps") or share
    if (config.get("max_steps") or -1) > 0:
        return kept | {"max_steps": config["max_steps"]}
    return kept | {"max_steps": None, "num_train_epochs": config.get("num_train_epochs", _EPOCHS)}


def lora_values(frontend: Frontend, into: Config, config: Config, is_built_in: bool) -> dict[str, Any]:
    """Return the keys that give the file the winner's LoRA. A rate does not carry over between LoRA and full tuning."""
    source = None if is_built_in else frontend_of(config)
    if not frontend.lora_keys or not (is_built_in or (source and source.lora_keys)):
        return {}
    lora = _lora_of(config, source)
    if lora is None and frontend.uses_lora(into):
        raise InputError("The search tuned all the weights, and this file uses LoRA, whose best rate is far higher.")
    if lora is None:
        return {}
    values = {} if frontend.uses_lora(into) else dict(frontend.lora_switch)
    values |= {frontend.lora_keys[name]: value for name, value in lora.items() if name != "modules"}
    if modules := lora.get("modules"):
        values[frontend.lora_keys["modules"]] = frontend.list_of_modules(modules)
        values |= {key: None for key in frontend.all_linear if key not in values}
    elif "modules" in lora:
        values |= frontend.all_linear
    return values


def _lora_of(config: Config, source: Frontend | None) -> dict[str, Any] | None:
    """Return the LoRA settings under our names."""
    if source is None:
        given = config.get("lora")
        return None if given in (None, False) else validate(Lora, {} if given is True else given).model_dump()
    if not source.uses_lora(config):
        return None
    known = {**source.defaults, **{key: value for key, value in config.items() if value is not None}}
    given = {name: known[key] for name, key in source.lora_keys.items() if key in known}
    if "rank" in given:
        given.setdefault("alpha", 2 * given["rank"])  # as LLaMA-Factory has it
    if all(config.get(key) == value for key, value in source.all_linear.items()):
        given["modules"] = None
    return validate(Lora, given).model_dump(exclude_unset=True)
