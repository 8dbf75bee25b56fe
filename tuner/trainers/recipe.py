"""A recipe is a config's schedule and optimizer settings under our names, whichever trainer's names it had."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import Any, Literal

from tuner.errors import InputError, SettingError
from tuner.space.document import validate
from tuner.space.params import is_number
from tuner.training.config import AverageConfig, ClipConfig
from tuner.training.schedule import Schedule, ScheduleConfig

Dialect = Literal["own", "hf", "axolotl", "torchtune", "joeynmt", "deepspeed"]
SCHEDULE_KEYS = frozenset(ScheduleConfig.model_fields)
COMMON_NAMES = {"learning_rate": "learning_rate", "lr": "learning_rate", "weight_decay": "weight_decay"}


@dataclass(frozen=True)
class Signs:
    """Holds the config keys that point to one trainer."""

    schedule_key: str
    distinctive: Set[str]
    common: Set[str]
    """Home-made trainers have these keys too, so they count only beside a distinctive one."""
    contrary: Set[str]
    """These keys rule the trainer out, since it has other names for them."""

    def suggest(self, keys: Set[str]) -> bool:
        return bool(keys & {self.schedule_key, *self.distinctive}) and not keys & self.contrary

    def prove(self, keys: Set[str]) -> bool:
        """Say whether the keys prove that the config is this trainer's. It takes two, as one may be borrowed."""
        return self.suggest(keys) and len(keys & {self.schedule_key, *self.distinctive, *self.common}) >= 2


@dataclass
class Recipe:
    dialect: Dialect
    """The schedule follows the rules of this trainer."""
    keys: set[str]
    """This holds the last part of each of the config's keys."""
    settings: dict[str, Any] = field(default_factory=dict)
    """This holds the settings under our names."""
    sources: dict[str, str] = field(default_factory=dict)
    """This maps each dotted key of the config that was understood to our name for it."""
    has_trainers_defaults: bool = False
    """The whole config is that trainer's, so what it leaves out is the trainer's default."""
    native_to: set[str] = field(default_factory=set)
    """These trainers read every key that we understood."""
    scheduler_options: dict[str, Any] | None = None
    reshape: Callable[[Schedule], Schedule] | None = None
    """It turns our schedule of that name into the trainer's own, where its `scheduler_options` make them differ."""
    section: str = ""
    """This prefix stands before the keys of a DeepSpeed config."""
    has_log_warmup: bool = False
    unread: list[str] = field(default_factory=list)
    """These keys may shape the schedule, and were not understood."""

    def key_of(self, name: str) -> str | None:
        return next((key for key, ours in self.sources.items() if ours == name), None)

    def schedule_config(self) -> ScheduleConfig:
        if self.has_log_warmup:
            raise InputError(
                "This DeepSpeed config warms up along a logarithm, which no other trainer does. "
                "Use --to deepspeed, or search again with scheduler.params.warmup_type: linear."
            )
        for key in self.unread:  # a loop of the user's own may read others, beside the ones that we do
            names = ("warmup_steps", "warmup_ratio") if "warm" in key.lower() else ("schedule",)
            if not any(map(self.key_of, names)):
                raise self.refusal_of(key)
        return self._part(ScheduleConfig)

    @staticmethod
    def refusal_of(key: str) -> InputError:
        return InputError(
            f"{key} may shape the schedule, and tuner does not know what it means, so it cannot give the same one. "
            "Take the values as they are, with `tuner export --to yaml` or tuner.load_best."
        )

    def clip_config(self) -> ClipConfig:
        """Return the clipping settings. The default is no clipping, except for Hugging Face's norm of 1."""
        is_hf = self.dialect in ("hf", "axolotl") and self.has_trainers_defaults
        return self._part(ClipConfig, grad_clip=1.0 if is_hf else 0.0)

    def average_config(self) -> AverageConfig:
        return self._part(AverageConfig)

    def schedule(self, total: int | None = None, width: int | None = None) -> Schedule:
        ours = self.schedule_config().build_schedule(total or self.total, width or self.settings.get("width"))
        return self.reshape(ours) if self.reshape else ours

    @property
    def total(self) -> int | None:
        steps = self.settings.get("max_steps")
        return int(steps) if steps and is_number(steps) and steps > 0 else None

    def _part(self, model: Any, **defaults: Any) -> Any:
        given = {name: value for name, value in self.settings.items() if name in model.model_fields}
        try:
            return validate(model, defaults | given)
        except SettingError as error:
            name = str(error.path[0])
            raise InputError(f"{self.key_of(name) or name}: {error.problem}") from None
