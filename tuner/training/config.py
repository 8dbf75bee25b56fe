"""Define the keys that every built-in task has, with their defaults."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tuner.curves import MODES, Goal, Mode
from tuner.errors import SettingError
from tuner.space.document import Settings, validate
from tuner.training.data.source import DataPath, name_or_folder
from tuner.training.schedule import ScheduleConfig

TextMetric = Literal["wer", "cer", "bleu", "chrf"]
Beta = Annotated[float, Field(ge=0, lt=1)]


class Sizes(Settings):
    """The sizes of a transformer that is trained from scratch."""

    width: int = Field(default=256, ge=2)
    layers: int = Field(default=3, ge=1)
    """For seq2seq, the encoder and the decoder each have this many layers."""
    heads: int = Field(default=4, ge=1)
    feedforward: int | None = Field(default=None, ge=1)
    """The default is four times the width."""
    dropout: float = Field(default=0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise SettingError(("width",), f"{self.width} must be even and a multiple of heads ({self.heads}).")
        return self

    def sizes(self) -> dict[str, int]:
        return self.model_dump(exclude={"dropout"}) | {"feedforward": self.feedforward or 4 * self.width}


def _name_or_sizes(value: Any) -> Any:
    return name_or_folder(value) if isinstance(value, str) else validate(Sizes, value)


ModelName = Annotated[str, AfterValidator(name_or_folder)]
NameOrSizes = Annotated[str | Sizes, BeforeValidator(_name_or_sizes)]


class Lora(Settings):
    rank: int = Field(default=16, ge=1)
    alpha: float = Field(default=32.0, gt=0)
    """An adapter's output is scaled by alpha / rank. With alpha fixed, the best rate hardly depends on the rank."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    modules: list[str] | None = Field(default=None, min_length=1)
    """The endings of the names of the linear layers to adapt. The default is all but the output layer."""

    @field_validator("modules", mode="before")
    @classmethod
    def _one_line_too(cls, value: Any) -> Any:
        if value == "all-linear":  # peft's word for our default
            return None
        return value.replace(",", " ").split() if isinstance(value, str) else value


class ParamGroup(Settings):
    match: str
    """A regular expression to search for in each parameter's name. A parameter joins the first group that matches."""
    lr_factor: float = Field(default=1.0, ge=0)
    weight_decay: float | None = Field(default=None, ge=0)
    grad_clip: float | None = Field(default=None, ge=0)

    @field_validator("match")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}. For any text, write `.*`.") from None
        return pattern


class ClipConfig(Settings):
    grad_clip: float = Field(default=1.0, ge=0)
    grad_clip_value: float = Field(default=0.0, ge=0)

    @field_validator("grad_clip", "grad_clip_value", mode="before")
    @classmethod
    def _null_is_off(cls, value: Any) -> Any:
        return 0.0 if value is None else value


class AverageConfig(Settings):
    average_weights: bool = False
    """Validate and keep a running average of the weights. Training itself is unchanged."""


class TrainConfig(ScheduleConfig, ClipConfig, AverageConfig):
    # A search fills these in from its space file.
    task: str
    metric: Literal["wer", "cer", "bleu", "chrf", "perplexity", "loss"] = "wer"
    mode: Mode | None = None
    max_epochs: int = Field(ge=1)
    patience: int = Field(default=0, ge=0)
    min_delta: float = Field(default=0.0, ge=0)
    warmup_aware: bool = True
    seed: int = Field(default=0, ge=0)
    threads: int | None = Field(default=None, ge=1)
    pilot_share: float = Field(default=1.0, gt=0, le=1)
    """Below 1, the run is a pilot on about this share of the data. It reports the dev loss, and saves nothing."""

    stop_at_min_lr: bool = False
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """For sgd, the first is the momentum."""
    eps: float = Field(default=1e-8, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    param_groups: list[ParamGroup] = []
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "fp32"
    tf32: bool = True
    gradient_checkpointing: bool = False
    dropout: float | None = Field(default=None, ge=0, lt=1)
    """A dropout rate to use in place of the model's own."""
    lora: Lora | None = None

    batch_size: int = Field(default=32, ge=1)
    batch_type: Literal["sentences", "tokens"] = "sentences"
    accumulate: int = Field(default=1, ge=1)
    normalize_loss: Literal["tokens", "batch", "none"] = "tokens"

    validate_every: int | None = Field(default=None, ge=1)
    passes: int | None = Field(default=None, ge=1)
    max_steps: int | None = Field(default=None, ge=1)
    keep_checkpoints: int = Field(default=3, ge=1)
    init_from: DataPath | None = None

    metrics: list[TextMetric] = []
    bleu_tokenizer: Literal["13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none"] | None = None
    """The default is the tokenizer that suits the script of the references."""
    eval_batch_size: int = Field(default=64, ge=1)
    max_output_length: int | None = Field(default=None, ge=1)
    stop_loops: bool = True
    """Stop a hypothesis that falls into a loop, and discard the few longest of those."""
    beam_size: int = Field(default=4, ge=1)
    log_every: int = Field(default=50, ge=1)
    log_samples: int = Field(default=0, ge=0)

    @field_validator("batch_type", mode="before")
    @classmethod
    def _singular_too(cls, value: Any) -> Any:
        return f"{value}s" if value in ("sentence", "token") else value

    @field_validator("lora", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        if isinstance(value, bool):
            return {} if value else None
        return value

    @model_validator(mode="after")
    def _has_a_floor_to_stop_at(self) -> Self:
        if self.stop_at_min_lr and not self.min_lr:
            raise SettingError(("stop_at_min_lr",), "needs a `min_lr` above 0.")
        return self

    def for_pilot(self, share: float) -> Self:
        """Return the config of a pilot that has this share of the updates."""
        warmup_steps = self.warmup_steps and max(1, round(self.warmup_steps * share))
        # Noam's peak depends on its warmup, and must stay where it is.
        shrinkage = warmup_steps / self.warmup_steps if warmup_steps and self.warmup_steps else share
        noam_factor = self.noam_factor * math.sqrt(shrinkage)
        changes = {"metric": "loss", "mode": None, "warmup_steps": warmup_steps, "noam_factor": noam_factor}
        return self.model_copy(update=changes)

    def refuse_lora(self) -> None:
        """Raise if `lora` is set. Call this for a model that is trained from scratch."""
        if self.lora:
            raise SettingError(("lora",), "adapts a pretrained model, and `model` names none. Name one, or remove it.")

    @property
    def source(self) -> str | None:
        """Return the pretrained model to start from, or None."""
        raise NotImplementedError

    @property
    def goal(self) -> Goal:
        return Goal(self.metric, self.mode or MODES[self.metric], self.patience, self.min_delta, self.warmup_aware)

    @property
    def text_metrics(self) -> set[str]:
        return {*self.metrics, self.metric}

    def written(self) -> dict[str, Any]:
        """Return the keys that the user set, with absolute paths."""
        return self.model_dump(mode="json", exclude_unset=True)
