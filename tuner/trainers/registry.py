"""List the outside trainers, and detect which of them a config belongs to."""

from typing import Any

from tuner.space import dotted
from tuner.trainers.adapters import axolotl, deepspeed, huggingface, joeynmt, llamafactory, swift, torchtune, trl
from tuner.trainers.adapters.base import Match, OwnKeys, Trainer
from tuner.trainers.frontend import Frontend, evaluation_settings
from tuner.trainers.recipe import OWN_NAMES, Config, Recipe, key_names, read_by_names

# The first that matches wins, so a trainer stands before any other whose keys its files hold too.
TRAINERS = [
    deepspeed.ADAPTER,
    torchtune.ADAPTER,
    axolotl.ADAPTER,
    llamafactory.ADAPTER,
    swift.ADAPTER,
    trl.ADAPTER,
    joeynmt.ADAPTER,
    huggingface.ADAPTER,
]
BASE_TRAINER = huggingface.ADAPTER  # which every front end runs, and an unknown script is taken to run
_HARMLESS_ANYWHERE = {"width", "precision", "gradient_checkpointing"}


def detect(config: Config, *evidence: Match) -> Trainer | None:
    """Return the trainer with the first kind of evidence, or failing that, with the next.

    The kind matters, since one trainer's file may hold another's keys: the schedule in a file of TRL is the Trainer's.
    """
    flat = dotted.flatten(config)
    for kind in evidence:
        for trainer in TRAINERS:
            if kind in trainer.match(flat):
                return trainer
    return None


def targets() -> dict[str, Trainer]:
    """Return the trainers that can be exported to, by their value of `--to`."""
    return {trainer.exporter.name: trainer for trainer in TRAINERS if trainer.exporter}


def recognize(config: Config) -> Recipe:
    """Read a config as a recipe, by the rules of the trainer whose keys it has, or else by ours."""
    flat = dotted.flatten(config)
    trainer = detect(config, Match.KEYS, Match.SCHEDULE)
    if trainer and trainer.read_recipe:
        return trainer.read_recipe(flat, lent_names())
    return read_by_names(OWN_NAMES, lambda recipe, flat: recipe.read_warmup_share(), flat, lent_names())


def is_native(config: Config, target: Trainer) -> bool:
    """Check whether the target itself reads every key of the config that we understand."""
    source = detect(config, Match.KEYS, Match.SCHEDULE)
    if source and not source.lent_names:  # no other trainer reads its keys
        return source is target
    flat = dotted.flatten(config)
    ours_or_theirs_alone = OWN_NAMES.keys() ^ lent_names().keys()
    foreign = ours_or_theirs_alone - target.lent_names.keys() - _HARMLESS_ANYWHERE
    return Match.HINT in target.match(flat) and foreign.isdisjoint(key_names(flat))


def lent_names() -> dict[str, str]:
    """Return our name for each trainer's key that means the same in any config."""
    names: dict[str, str] = {}
    for trainer in TRAINERS:
        names |= trainer.lent_names
    return names


def frontend_of(config: Config) -> Frontend | None:
    trainer = detect(config, Match.FILE)
    return trainer.frontend if trainer else None


def own_keys(config: Config) -> OwnKeys | None:
    """Return the keys of the config that each trial needs for itself, if it is a known trainer's file."""
    trainer = detect(config, Match.FILE)
    return trainer.own_keys(config) if trainer else None


def own_schedule(config: Config) -> dict[str, Any]:
    """Return when a run of this config evaluates and saves, in the Trainer's arguments."""
    if frontend := frontend_of(config):
        return frontend.evaluation_settings(config)
    return evaluation_settings(config)
