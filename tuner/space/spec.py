"""The keys of a space file, with their defaults."""

import functools
import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from tuner.curves import Goal, Mode, find_key, known_mode
from tuner.errors import KeyPath, SettingError, suggest
from tuner.space import dotted, secrets
from tuner.space.conditions import Conditions
from tuner.space.constraints import Limit, Tradeoff, require_mode
from tuner.space.deepspeed_auto import FILLED_BY_THE_TRAINER, why_not_auto
from tuner.space.document import Settings, validate
from tuner.space.params import Param, identity, is_number

DEFAULT_TRIALS = 20
MOST_AUTO_TRAININGS = 8
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MAY_HOLD_SECRETS = ("command", "config", "config_defaults", "only_in_trials")


def _seconds(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a duration, as in 90m or 2h.")
    if not isinstance(value, str):
        return value
    part = r"(\d+(?:\.\d+)?) ?([smhd]) ?"
    if not re.fullmatch(f"({part})+", value):
        raise ValueError(f"{value!r:.60} is not a duration. Write seconds, or 45s, 90m, 2h, 1h30m, 3d.")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, value))


Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds), WithJsonSchema({"type": ["number", "string"]})]


def is_task(train: Any) -> bool:
    """Whether a value of `train` names a built-in task, and not a function."""
    return isinstance(train, str) and ":" not in train


class StatedRun(Settings):
    """A past run as the user remembers it."""

    params: dict[str, Any] = {}
    """The values in which it differed from `config`."""
    value: float = Field(allow_inf_nan=False)
    """Its best value of the metric."""


class _Number(Settings):
    trainings: float = Field(ge=1, le=10**7)


def _number_or_auto(value: Any) -> Any:
    if value in (None, "auto"):
        return value
    try:
        return validate(_Number, {"trainings": value}).trainings
    except SettingError as error:
        raise ValueError(f"{error.problem} Or write auto.") from None


def _as_list(value: Any) -> Any:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _path_or_stated(value: Any) -> Any:
    return value if isinstance(value, str | StatedRun) else validate(StatedRun, value)


class SearchSettings(Settings):
    trainings: Annotated[float | Literal["auto"] | None, BeforeValidator(_number_or_auto)] = None
    """A hard limit on all that is trained, in whole trainings. `auto` ends once more would gain little, or at 8."""
    trials: int | None = Field(default=None, ge=1)
    """Start this many trials, the baseline included. With no budget at all, the default is 20."""
    epochs: int | None = Field(default=None, ge=1)
    """Start no trial once this many epochs are trained in all."""
    time_limit: Duration | None = None
    """Start no trial once the search has run this long, resumes included."""
    concurrency: int | None = Field(default=None, ge=1)
    """Run at most this many trials at once. By default, as many run as fit."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    sampler: Literal["auto", "tpe", "gp", "random", "grid"] = "auto"
    enqueue: list[dict[str, Any]] = []
    """Try these configs after the baseline. The sampler fills in the keys that one leaves out."""
    warm_start: str | list[str] | None = None
    """The sampler learns from the trials in this run folder, or in each of these."""
    past_runs: list[Annotated[str | StatedRun, BeforeValidator(_path_or_stated)]] = []
    """Runs that have been made already: a Trainer's output folder, a log, or {params: ..., value: ...}."""
    trial_timeout: Duration | None = None
    """End a trial that goes this long without finishing an epoch."""
    retries: int = Field(default=3, ge=0)
    """Restart a trial whose worker dies up to this many times in a row without progress."""
    keep_checkpoints: int = Field(default=3, ge=1)
    """How many of the top trials keep their best checkpoint."""
    storage: str | None = None
    """Keep checkpoints at this path or URI, which every node must reach. The default is the run folder."""

    @field_validator("past_runs", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return _as_list(value)

    @property
    def is_auto(self) -> bool:
        return self.trainings == "auto"

    @property
    def most_trainings(self) -> float | None:
        return MOST_AUTO_TRAININGS if isinstance(self.trainings, str) else self.trainings

    @property
    def warm_starts(self) -> list[str]:
        return _as_list(self.warm_start)


class PilotSettings(Settings):
    scale: list[str] = []
    """The keys of `config` that shrink with the data. Built-in tasks, the Trainer and Lightning need none."""

    @field_validator("scale", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return _as_list(value)


class AshaSettings(Settings):
    grace_epochs: float | None = Field(default=None, ge=0.01)
    """The first rung is at this many epochs. The default is an eighth of max_epochs, and at least 1."""
    reduction_factor: float = Field(default=2, ge=1.1)
    """Each rung is this many times further than the last. A higher factor prunes harder."""


class Resources(Settings):
    cpus: float = Field(default=1, ge=0.001)
    gpus: float | None = Field(default=None, ge=0)
    """The GPUs of each worker. The default is 1 where Ray has a GPU, and 0 elsewhere."""
    workers: int = Field(default=1, ge=1)
    """More than one worker makes a trial data parallel."""

    @field_validator("cpus", "gpus")
    @classmethod
    def _whole_above_one(cls, value: float | None) -> float | None:
        if value and value > 1 and value % 1:
            raise ValueError(f"Ray takes fractions only below 1, not {value:g}. Round it.")
        return value

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


class ConfirmSettings(Settings):
    top: int | None = Field(default=None, ge=1)
    """Train this many of the best searched configs again. With none of these numbers, the evidence decides."""
    seeds: int | None = Field(default=None, ge=2, le=1000)
    """Train each on this many fresh seeds. Once any number is given, the default is 3, or a lower `max_seeds`."""
    max_seeds: int | None = Field(default=None, ge=2, le=1000)
    """Go on with more seeds, up to this many, while the verdict is open."""
    seed_key: str = "seed"
    """The key of the config that takes each fresh seed."""

    @property
    def configs(self) -> int:
        return self.top or 3

    @property
    def first_seeds(self) -> int:
        return self.seeds or min(3, self.max_seeds or 3)

    @property
    def most_seeds(self) -> int:
        return max(self.first_seeds, self.max_seeds or 0)

    @property
    def most_adaptive_seeds(self) -> int:
        return self.max_seeds or 10


class OutputSettings(Settings):
    file: str | None = None
    """Read reports from this file, which the program writes, in place of what it prints."""
    pattern: str | None = None
    """Parse reports with this regular expression, in place of the built-in formats. Its named groups are metrics."""

    @field_validator("pattern")
    @classmethod
    def _has_groups(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"needs a group around the number, as in 'WER: (?P<wer>\S+)'.")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}.") from None
        return pattern


class HydraSettings(Settings):
    groups: list[str] = []
    """The searched keys that name config groups. `+name` marks a group that the defaults list lacks."""
    send: list[str] = []
    """Send these keys of `config` as overrides too."""


class Spec(Settings):
    """A space file describes one search: what to train, what to vary, and which metric to optimize."""

    train: str | None = None
    """Train with a built-in task (seq2seq, asr, lm), file.py:function or package.module:function."""
    command: list[str] | None = None
    """Run this program in place of `train`."""
    script: str | None = None
    """The file of `command` that has its numbers written in. It gets no flags: the hook gives it `config`."""
    output: OutputSettings = OutputSettings()
    """How to read the reports of `command`."""
    hydra: HydraSettings | None = None
    """The program reads `config` itself, and gets only the searched keys. This is automatic for a Hydra config file."""
    metric: str = Field(min_length=1)
    mode: Mode | None = None
    """Whether to minimize or maximize. It is optional for wer, cer, perplexity, loss, bleu and chrf."""
    max_epochs: int = Field(ge=1, le=10**7)
    """A whole training reports the metric this many times."""
    patience: int = Field(default=0, ge=0)
    """Stop a trial after this many reports without a new best. 0 turns this off."""
    min_delta: float = Field(default=0.0, ge=0)
    """A gain smaller than this does not reset patience."""
    warmup_aware: bool = True
    """False gives plain ASHA: a fixed share passes each rung, and nothing is paused."""
    config: dict[Any, Any] = {}
    """Every trial gets these settings. Give a mapping, or the path of a YAML or JSON file."""
    config_defaults: dict[str, Any] = {}
    """Values that hold where `config` is silent. They give a baseline to a file that relies on defaults."""
    only_in_trials: dict[str, Any] = {}
    """A program's trials get these settings too, and the result does not, such as more frequent evaluations."""
    space: dict[str, Param] = Field(min_length=1)
    constraints: dict[str, Limit] = {}
    """Each entry limits the reported value of that name. A trial that breaks a limit cannot win."""
    tradeoff: Tradeoff | None = None
    """A second objective. The result lists the trials that no other beats on both."""
    search: SearchSettings = SearchSettings()
    asha: AshaSettings | None = AshaSettings()
    """False turns pruning off."""
    pilot: PilotSettings | None = PilotSettings()
    """Small copies of the training look for the learning rate first. False turns them off."""
    resources: Resources = Resources()
    confirm: ConfirmSettings | None = None
    soup: bool = False
    """At the end, average the winner's weights with those of other runs, where the dev set gains."""
    report_to: Annotated[list[Literal["mlflow", "wandb"]], BeforeValidator(_as_list)] = []
    """Show the search and its trials as runs in these trackers."""
    env: list[str] = []
    """Pass the environment variables with these names from `tuner run` to each trial, on any node."""

    @field_validator("env", mode="before")
    @classmethod
    def _names_only(cls, names: Any) -> Any:
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list) or not all(re.fullmatch(r"[A-Za-z_]\w*", str(name)) for name in names):
            raise ValueError(
                "takes names alone, as in [HF_TOKEN], since this file is copied into the run folder. "
                "Set the values where you start tuner."
            )
        return names

    @field_validator("asha", "confirm", "hydra", "pilot", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if value is True or value in ("yes", "on"):
            return {}
        if value is False or value in ("no", "off"):
            return None
        return value

    @field_validator("command", mode="before", json_schema_input_type=str | list[str | float] | None)
    @classmethod
    def _words(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [str(word) if isinstance(word, int | float) else word for word in value]
        try:
            return shlex.split(value) if isinstance(value, str) else value
        except ValueError as error:
            raise ValueError(f"cannot be split into words: {str(error).lower()}. Write it as a list.") from None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if bool(self.train) == bool(self.command):
            raise SettingError(("command" if self.command else "train",), "give exactly one of `train` and `command`.")
        require_mode(self.metric, self.mode)
        if self.train and self.output != OutputSettings():
            raise SettingError(("output",), "goes with `command`. A function calls tuner.report.")
        for key in ("script", "hydra", "only_in_trials"):
            if self.train and getattr(self, key):
                raise SettingError((key,), "goes with `command`.")
        if searched := self.only_in_trials.keys() & self.space.keys():
            raise SettingError(("only_in_trials", min(searched)), "is searched too. Keep one.")
        if self.soup and not self.task:
            raise SettingError(("soup",), "needs a built-in task (seq2seq, asr or lm), whose weights tuner can read.")
        if self.command and self.resources.workers > 1:
            raise SettingError(
                ("resources", "workers"), "a command starts its own ranks. Put torchrun in it, and raise gpus or cpus."
            )
        if self.tradeoff and self.tradeoff.metric == self.metric:
            raise SettingError(("tradeoff", "metric"), "is the search's own metric. Name a second one.")
        Conditions(self.space)  # which refuses a circle
        for key, param in self.space.items():
            self._check_searched(key, param)
        for index, key in enumerate(self.pilot.scale if self.pilot else []):
            self._check_scaled(("pilot", "scale", index), key)
        return self

    def _check_scaled(self, place: KeyPath, key: str) -> None:
        if self.task:
            raise SettingError(("pilot", "scale"), "is for a function or a program. A built-in task shrinks by itself.")
        value = dotted.get(self.config, key)
        if key == "max_epochs" or (key in self.space and value is dotted.MISSING) or is_number(value):
            return
        if value is dotted.MISSING:
            raise SettingError(place, f"{key} is not in `config`. {suggest(key, dotted.flatten(self.config))}")
        raise SettingError(place, f"{key} must be a number to be scaled, but `config` has {value!r:.60}.")

    def _check_searched(self, key: str, param: Param) -> None:
        if self.search.sampler == "grid" and param.size == math.inf:
            raise SettingError(("space", key), "the grid sampler needs a finite range. Add `step`, or use choices.")
        fixed = dotted.get(self.config, key)
        if param.choices is None and isinstance(fixed, str):
            problem = f"is searched as a number, but here it is the text {fixed!r:.60}. Write it as in 0.001."
            if fixed == "auto" and key in FILLED_BY_THE_TRAINER:
                problem = why_not_auto(key)
            raise SettingError(("config", *dotted.resolve(self.config, key)), problem)
        if outer := self._searched_around(key):
            if not self._may_be_a_group(outer):
                raise SettingError(("space", key), f"lies inside {outer}, which is searched too. Keep one.")
            return
        try:
            dotted.overlay(self.config, {key: None})
        except SettingError as error:
            raise SettingError(("space", key), error.problem) from None

    def _may_be_a_group(self, key: str) -> bool:
        """Whether the key may be a Hydra config group, inside which keys may be searched too.

        A group belongs to a command, and its choices are names.
        """
        choices = self.space[key].choices
        if not self.command or not choices:
            return False
        return all(isinstance(choice, str) for choice in choices)

    def _searched_around(self, key: str) -> str | None:
        return next((other for other in self.space if key.startswith(f"{other}.")), None)

    @property
    def groups(self) -> list[str]:
        """Return the searched keys whose values name an option of a Hydra config group."""
        named = self.hydra.groups if self.hydra else []
        around = [outer for key in self.space if (outer := self._searched_around(key))]
        return list(dict.fromkeys(named + around))

    def hydra_values(
        self, config: Mapping[str, Any], params: Mapping[str, Any], has_fresh_seed: bool = False
    ) -> dict[str, Any]:
        """Return the part of a trial's config that a Hydra program would not find by itself."""
        always_sent = self.hydra.send if self.hydra else []
        keys = [*always_sent, *params, *self.only_in_trials]
        if has_fresh_seed:
            keys.append(self.seed_key)
        return {key: value for key in keys if (value := dotted.get(config, key)) is not dotted.MISSING}

    def find_secrets(self) -> set[str]:
        return secrets.found_in(self._for_the_trainer())

    def hidden(self) -> Self:
        """Return a copy with a mark in the place of each secret."""
        return self.model_copy(update=secrets.hidden(self._for_the_trainer()))

    def restored(self, source: "Spec") -> Self:
        """Return a copy with the secrets of `source` in the place of the marks."""
        return self.model_copy(update=secrets.restored(self._for_the_trainer(), source._for_the_trainer()))

    def _for_the_trainer(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _MAY_HOLD_SECRETS if getattr(self, key)}

    @property
    def goal(self) -> Goal:
        mode = self.mode or known_mode(self.metric) or "min"
        return Goal(self.metric, mode, self.patience, self.min_delta, self.warmup_aware)

    @property
    def seed_key(self) -> str:
        return self.confirm.seed_key if self.confirm else "seed"

    @property
    def task(self) -> str | None:
        """Return the built-in task, if `train` names one."""
        return self.train if is_task(self.train) else None

    @property
    def baseline(self) -> dict[str, Any] | None:
        """Return the searched keys as `config` sets them, or None unless it sets all that are active."""
        values = self.values_of({})
        return None if self.conditions.missing(values) else values

    @functools.cached_property
    def conditions(self) -> Conditions:
        return Conditions(self.space)

    def values_of(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return a trial's values of the active keys. A key not yet searched when it ran has `config`'s value."""
        values = {key: params[key] if key in params else dotted.get(self.config, key) for key in self.space}
        return self.conditions.active({key: value for key, value in values.items() if value is not dotted.MISSING})

    def key_of(self, params: Mapping[str, Any]) -> str:
        """Return a key that is equal for equal configs."""
        return repr([(key, identity(value)) for key, value in self.values_of(params).items()])

    def holds(self, params: Mapping[str, Any]) -> bool:
        """Whether the sampler could have drawn this config."""
        values = self.values_of(params)
        return not self.conditions.missing(values) and all(self.space[key].holds(v) for key, v in values.items())

    def has_side_metrics(self, values: Mapping[str, float]) -> bool:
        """Whether a report holds every value that the constraints and the second objective need."""
        return all(find_key(name, values) for name in self.side_metrics)

    @property
    def side_metrics(self) -> list[str]:
        """Return the names of the reported values that the constraints and the tradeoff use."""
        names = list(self.constraints)
        if self.tradeoff and self.tradeoff.metric not in names:
            names.append(self.tradeoff.metric)
        return names

    @property
    def concurrency(self) -> int | None:
        """Return the most trials to run at once. It is 1 if they share a report file, or their reports would mix."""
        is_file_shared = self.output.file and "${trial_dir}" not in self.output.file
        return 1 if is_file_shared else self.search.concurrency

    @property
    def trial_budget(self) -> float:
        budget = self.search
        if budget.trainings or budget.trials or budget.epochs or budget.time_limit or budget.sampler == "grid":
            return budget.trials or math.inf
        return DEFAULT_TRIALS

    @functools.cached_property
    def size(self) -> float:
        """Count the configs to try, including a baseline outside the ranges."""
        baseline = self.baseline
        inside = self.conditions.size()
        return inside + 1 if baseline and not self.holds(baseline) else inside

    @property
    def most_trials(self) -> float:
        return min(self.trial_budget, self.size)

    def trial_config(self, params: dict[str, Any], seed: int | None = None) -> dict[str, Any]:
        """Return the config that a trial is given. `seed` is the fresh seed of a confirmation run."""
        # A key inside a group stands beside the group's name, with its dots.
        inside = {key: value for key, value in params.items() if self._searched_around(key)}
        others = {key: value for key, value in params.items() if key not in inside}
        config = dotted.overlay(self.config, others) | inside
        if self.train:
            config.setdefault("max_epochs", self.max_epochs)
            config.setdefault("seed", self.search.seed)
        if self.task:
            config |= {"task": self.task, **asdict(self.goal), "threads": self.resources.threads}
        key = self.seed_key
        # A program may refuse a flag that it does not know, so it gets the key only where the user named it.
        if seed is not None and (key != "seed" or "seed" in config):
            dotted.put(config, key, seed)
        return config
