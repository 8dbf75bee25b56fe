"""Define `Trainer`, the adapter that holds all that tuner knows of one outside trainer."""

import enum
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.space import yaml_io
from tuner.trainers.frontend import Frontend
from tuner.trainers.inspect.diagnose import Diagnosis
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.recipe import Config, Names, Recipe
from tuner.trainers.starter import Starter
from tuner.trainers.translation import Changes, Request, Translation, Winner


class Match(enum.Flag):
    """The evidence that a config belongs to a trainer. Combine several kinds with `|`."""

    NONE = 0
    FILE = enum.auto()  # It is laid out as the file that the trainer reads.
    KEYS = enum.auto()  # It has enough of the trainer's keys, at any depth, to be read by the trainer's rules.
    SCHEDULE = enum.auto()  # It names its schedule by the trainer's key.
    HINT = enum.auto()  # It has a key that is peculiar to the trainer, and none that rules the trainer out.


@dataclass(frozen=True)
class Signs:
    """The keys that point to a trainer whose names other programs borrow.

    Attributes:
        schedule_key: The key that names the schedule.
        distinctive: Keys that are peculiar to the trainer.
        common: Keys that home-made trainers have too, which count only beside a distinctive one.
        contrary: Keys that rule the trainer out, since it has other names for them.
        rival_schedule_keys: Keys that name the schedule in place of `schedule_key`, if the config has both.
    """

    schedule_key: str
    distinctive: Set[str]
    common: Set[str]
    contrary: Set[str]
    rival_schedule_keys: Set[str] = frozenset({"schedule"})

    def match(self, keys: Set[str]) -> Match:
        match = Match.NONE
        if self.schedule_key in keys and not keys & self.rival_schedule_keys:
            match |= Match.SCHEDULE
        peculiar = keys & {self.schedule_key, *self.distinctive}
        if not peculiar or keys & self.contrary:
            return match
        if len(peculiar) + len(keys & self.common) >= 2:  # one alone may be borrowed
            match |= Match.KEYS
        return match | Match.HINT

    def prove(self, keys: Set[str]) -> bool:
        return Match.KEYS in self.match(keys)


@dataclass(frozen=True)
class OwnKeys:
    """The dotted keys of a trainer's config whose values must be each trial's own.

    Attributes:
        folder: The key of the output folder.
        seed: The key of the seed.
        more_folders: The keys of other folders that the trainer writes to.
        may_be_added: Whether the program accepts these keys in a file that lacks them.
    """

    folder: str = "output_dir"
    seed: str = "seed"
    more_folders: tuple[str, ...] = ()
    may_be_added: bool = True


@dataclass(frozen=True)
class Exporter:
    """A trainer's part in `tuner export`.

    Attributes:
        name: The value of `--to`.
        translate: A function that puts a recipe into the trainer's keys, or raises a `refusal`.
        pass_on: A function that picks the values of a config that has the trainer's keys already.
            Without one, such a config is translated like any other.
        dump: A function that writes the text of a new file.
        more_implied: Further settings whose defaults in a built-in task must be spelt out for this trainer.
    """

    name: str
    translate: Callable[[Request], Translation]
    pass_on: Callable[[Winner, Recipe], Changes] | None = None
    dump: Callable[[dict[str, Any]], str] = yaml_io.dump
    more_implied: Set[str] = frozenset()


@dataclass(frozen=True)
class LogReader:
    """A trainer's part in `tuner inspect`.

    Attributes:
        file_name: The name of the log in a run's output folder.
        recognizes: A test of whether a text is such a log.
        read: A function from the log's path and text to what the run wrote down.
        space_around: A function that writes a space file with that run as its baseline.
    """

    file_name: str
    recognizes: Callable[[str], bool]
    read: Callable[[Path, str], Log]
    space_around: Callable[[Log, Diagnosis], str] | None = None


@dataclass(frozen=True)
class Trainer:
    """All that tuner knows of one outside trainer. Only `title` and `match` are required.

    `match`, `read_recipe` and `why_ignored` get a flat config, whose keys are dotted. The others get the nested one.

    Attributes:
        title: The trainer's name in messages.
        match: A function that weighs the evidence that a config is this trainer's.
        own_keys: A function that finds the keys of its file that each trial needs for itself.
        command: A function that gives the command for the config in a file, or None if the file does not show it.
        starter: A function from a config, its path and its command to the space that `tuner init --from` writes.
        frontend: Its differences from the Hugging Face Trainer, if it runs that from a config file.
        read_recipe: A function that reads its config under our names, given the names that trainers lend.
        lent_names: Its keys that mean the same in any config, with our name for each.
        why_ignored: A function that says why it ignores a searched key in a trial's config, if it does.
        warning: A function that says what else is wrong with searching a key of the user's config, if anything is.
        exporter: Its part in `tuner export`.
        log_reader: Its part in `tuner inspect`.
    """

    title: str
    match: Callable[[Config], Match]
    own_keys: Callable[[Config], OwnKeys | None] = lambda config: None
    command: Callable[[Config, Path], str | None] = lambda config, path: None
    starter: Callable[[Config, Path, str], Starter] | None = None
    frontend: Frontend | None = None
    read_recipe: Callable[[Config, Names], Recipe] | None = None
    lent_names: Names = field(default_factory=dict)
    why_ignored: Callable[[str, Config], str | None] = lambda key, flat: None
    warning: Callable[[str, Config], str | None] = lambda key, config: None
    exporter: Exporter | None = None
    log_reader: LogReader | None = None


def top_keys(flat: Config) -> set[str]:
    return {key.partition(".")[0] for key in flat}
