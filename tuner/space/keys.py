"""Tell what a config's keys mean, by their names."""

import re
from collections.abc import Mapping
from typing import Any

from tuner.curves import plain_name
from tuner.rates import sets_the_rate
from tuner.space import dotted
from tuner.space.params import Param, is_number

EPOCH_KEYS = {"max_epochs", "max_epoch", "epochs", "num_epochs", "n_epochs", "num_train_epochs", "number_of_epochs"}
_STEP_KEYS = {"max_steps", "total_steps", "num_steps", "train_steps", "num_training_steps", "max_iters", "max_update"}
_STEP_KEYS |= {"max_train_steps", "max_updates", "updates", "passes"}
_PART_OF_A_RUN = re.compile("warm|freez|frozen|decay|cool|anneal|sched|patience|stop|eval|valid", re.IGNORECASE)
_OF_THE_UPDATES = re.compile(r"warm|decay|clip|grad_norm|sched|optim|adam|momentum|dropout|lora|(^|_)lr($|_)")
_CLIP = re.compile(r"max_grad_norm|(grad|gradient)_clip(ping|_val|_norm)?|clip(_grad)?(_norm)?")
_SIZE = re.compile(
    r"batch[_-]?size|batch_(bins|tokens)|max_(tokens|length|seq_len)|block_size|cutoff_len|sequence_len|hidden_size"
    r"|(^|[_./])(batch|bs|bsz|layers|width|dim|d_model|rank|r)$"
)


def configured_peak(config: Mapping[str, Any]) -> float | None:
    """Return the config's learning rate, if exactly one key is called that."""
    flat = dotted.flatten(config)
    found = [value for key, value in flat.items() if plain_name(key.split(".")[-1]) == "learning_rate"]
    return found[0] if len(found) == 1 and is_number(found[0]) else None


def configured_lengths(config: Mapping[str, Any]) -> dict[str, float]:
    """Return the keys that say how long the training is, in epochs or in steps."""
    return {key: value for key, value in dotted.flatten(config).items() if is_length(key, value)}


def is_length(key: str, value: Any) -> bool:
    section, _, name = key.rpartition(".")
    return name in EPOCH_KEYS | _STEP_KEYS and not _PART_OF_A_RUN.search(section) and is_number(value) and value > 0


def is_a_warmup(key: str) -> bool:
    return "warmup" in key.lower().replace("-", "").replace("_", "")


def is_warmup_steps(key: str, value: Any) -> bool:
    """Whether this is a warmup that is counted in updates, and so does not shrink with the run by itself."""
    name = key.rpartition(".")[2].lower()
    return is_a_warmup(name) and not re.search("ratio|lr|rate|factor|epoch", name) and is_number(value) and value >= 1


def is_a_clip(key: str) -> bool:
    """Whether the key is the limit on the gradient's norm."""
    return bool(_CLIP.fullmatch(key.rpartition(".")[2].lower().replace("-", "_")))


def shapes_the_updates(key: str) -> bool:
    """Whether the key touches neither the data, nor the batch, nor the length."""
    return sets_the_rate(key) or bool(_OF_THE_UPDATES.search(key.lower()))


def is_a_size(key: str) -> bool:
    """Whether a higher value takes more memory."""
    return bool(_SIZE.search(key.lower()))


def memory_keys(space: Mapping[str, Param]) -> list[str]:
    """Return the searched sizes, or else all keys with few values that are not known to leave memory alone."""
    sizes = [key for key in space if is_a_size(key)]
    return sizes or [key for key, param in space.items() if param.type != "float" and not shapes_the_updates(key)]
