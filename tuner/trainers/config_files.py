"""This module tells which trainer a config file is for, and where that trainer takes its output folder and its seed."""

from typing import Any, NamedTuple

from tuner.space import dotted
from tuner.trainers import axolotl, huggingface, joeynmt, llamafactory, torchtune, trl
from tuner.trainers.frontend import Config, Frontend, eval_strategy

# A script of the user's own, whose file holds `TrainingArguments`.
SCRIPT = Frontend(
    "the Hugging Face Trainer",
    lambda config: huggingface.SIGNS.prove(set(config)),
    command=lambda config, path: None,
    how_to_give_a_dev_set=lambda config: None,
    lora_keys={},
    lora_switch={},
    all_linear={},
    defaults={"learning_rate": 5e-5},
)
_FRONTENDS = (axolotl.FRONTEND, llamafactory.FRONTEND, trl.FRONTEND, SCRIPT)


class OwnKeys(NamedTuple):
    """These keys of a trainer's config must be each trial's own."""

    folder: str
    seed: str
    more_folders: tuple[str, ...] = ()
    may_be_added: bool = True
    """It is false of a script of the user's own, which may refuse a key that its file lacks."""


def frontend_of(config: Config) -> Frontend | None:
    return next((frontend for frontend in _FRONTENDS if frontend.is_its_config(config)), None)


def own_schedule(config: Config) -> dict[str, Any]:
    """Return when a run of this config evaluates and saves, in the Trainer's arguments."""
    keys = ("eval_steps", "eval_delay", "save_strategy", "save_steps")
    own = {key: config[key] for key in keys if config.get(key) is not None}
    strategy = eval_strategy(config)
    if frontend_of(config) is axolotl.FRONTEND:  # which evaluates wherever it has a dev set
        if a_pass := config.get("evals_per_epoch"):
            own["eval_steps"] = min(0.999, 1 / (a_pass * config.get("num_epochs", 1)))
        strategy = "steps" if "eval_steps" in own else strategy or "epoch"
    return own | {"eval_strategy": strategy or "no"}


def own_keys(config: Config) -> OwnKeys | None:
    flat = dotted.flatten(config)
    if torchtune.is_its_config(flat):
        return OwnKeys(
            "output_dir", "seed", ("checkpointer.output_dir", "metric_logger.log_dir", "profiler.output_dir")
        )
    frontend = axolotl.FRONTEND if axolotl.SIGNS.prove(set(config)) else frontend_of(config)
    if frontend:
        return OwnKeys("output_dir", "seed", may_be_added=frontend is not SCRIPT)
    if joeynmt.SIGNS.prove({key.removeprefix("training.") for key in flat if key.startswith("training.")}):
        section = "" if "model_dir" in config else "training."  # JoeyNMT 2.3 has moved both to the top
        return OwnKeys(f"{section}model_dir", f"{section}random_seed")
    return None
