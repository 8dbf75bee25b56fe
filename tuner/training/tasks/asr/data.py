"""The keys of `train: asr`, and its checked recordings and transcripts."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, field_validator

from tuner.errors import InputError, SettingError, listing, require
from tuner.training import scoring, tasks
from tuner.training.config import DataFiles, DataPath, TrainConfig, name_or_folder
from tuner.training.tasks import pretrained
from tuner.training.tasks.asr import labels
from tuner.training.tasks.asr.manifest import Clip, read_clips

POSITIONS_PER_SECOND = 50  # of Whisper's encoder

DataConfig = DataFiles[DataPath]


class Config(TrainConfig):
    data: DataConfig
    model: Annotated[str, AfterValidator(name_or_folder)]
    language: str | None = None
    speech_task: Literal["transcribe", "translate"] = "transcribe"
    freeze_encoder: bool = False
    short_window: bool = False
    normalize_text: Literal["basic", "none"] = "basic"
    learning_rate: float = Field(default=1e-5, ge=0)
    batch_size: int = Field(default=8, ge=1)
    eval_batch_size: int = Field(default=16, ge=1)

    @field_validator("normalize_text", mode="before")
    @classmethod
    def _null_is_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @property
    def source(self) -> str:
        return self.init_from or self.model

    @property
    def text_metrics(self) -> set[str]:
        return super().text_metrics | {"cer"}


@dataclass(kw_only=True)
class Split(tasks.Split):
    clips: list[Clip]
    labels: list[list[int]]


@dataclass(kw_only=True)
class Data(tasks.Data):
    splits: dict[str, Split]
    labeller: labels.Labeller
    window: int
    """Whisper's, in seconds. 0 for a CTC model."""


def prepare(config: Config, thorough: bool) -> Data:
    require("asr", "train: asr", "transformers", "soundfile", "soxr")
    files = config.data
    stamp = tasks.stamp(files.train, files.dev, files.test, config.source)
    keys = (config.language, config.speech_task, config.short_window, config.normalize_text)
    data = _prepare(files, config.source, *keys, thorough, stamp)
    if not data.window:
        if config.metric == "perplexity":
            raise SettingError(("metric",), "a CTC model has no perplexity. Use wer, cer or loss.")
        for key in ("label_smoothing", "short_window"):
            if getattr(config, key):
                raise SettingError((key,), "means nothing to a CTC model. Remove it.")
    return data


@functools.lru_cache(maxsize=4)
def _prepare(
    files: DataConfig,
    source: str,
    language: str | None,
    speech_task: str,
    short_window: bool,
    normalize_text: str,
    thorough: bool,
    _stamp: Any,
) -> Data:
    model = pretrained.read_config(source)
    is_whisper = model.get("model_type") == "whisper"
    if not is_whisper and "conv_stride" not in model:
        raise SettingError(
            ("model",), f"{source} is a {model.get('model_type')}, not Whisper or a model like wav2vec2."
        )
    window = model["max_source_positions"] // POSITIONS_PER_SECOND if is_whisper else 0
    normalize = scoring.normalize if normalize_text == "basic" else str
    lengths = _measured(files, window, normalize, thorough)

    notes: list[str] = []
    if short_window and is_whisper:
        window = math.ceil(max(seconds for clips in lengths.values() for _, seconds in clips))
    if is_whisper:
        labeller: labels.Labeller = labels.WhisperLabeller(source, model, language, speech_task)
    else:
        labeller = labels.CtcLabeller(source, model, [clip.text for clip, _ in lengths["train"]], normalize, notes)
    splits = {}
    faults = []
    for name, clips in lengths.items():
        encoded = [labeller.encode(clip.text) for clip, _ in clips]
        for (clip, seconds), ids in zip(clips, encoded, strict=True):
            if fault := labeller.fault(ids, seconds):
                faults.append(f"{clip.place}: {fault}")
        tokens = np.array([len(ids) for ids in encoded])
        splits[name] = Split(
            # Whisper pads every clip to its window, so only its transcripts differ in size.
            lengths=tokens if is_whisper else np.array([labels.frames(model, seconds) for _, seconds in clips]),
            tokens=tokens,
            references=[clip.text for clip, _ in clips],
            clips=[clip for clip, _ in clips],
            labels=encoded,
        )
    _refuse(faults)
    width = model.get("d_model") or model["hidden_size"]
    return Data(
        splits=splits,
        width=width,
        has_perplexity=is_whisper,
        normalize=normalize,
        notes=notes,
        labeller=labeller,
        window=window,
    )


def _measured(files: DataConfig, window: int, normalize: Any, decode: bool) -> dict[str, list[tuple[Clip, float]]]:
    from tuner.training.tasks.asr import audio

    found: dict[str, list[tuple[Clip, float]]] = {}
    faults: list[str] = []
    for name, (path, limit) in files.splits().items():
        try:
            clips = read_clips(Path(path), faults)[:limit]
        except InputError as error:
            raise SettingError(("data", name), str(error)) from None
        found[name] = []
        for clip in clips:
            if not normalize(clip.text):
                remark = " but for punctuation" if clip.text else ""
                faults.append(f"{clip.place}: the transcript is empty{remark}")
            try:
                seconds = audio.measure(clip, decode)
                found[name].append((clip, seconds))
                if window and seconds > window:
                    raise ValueError(f"{seconds:.1f} s is longer than the model's window of {window} s. Split the clip")
            except ValueError as error:
                faults.append(f"{clip.place}: {error}")
    _refuse(faults)
    return found


def _refuse(faults: list[str]) -> None:
    if faults:
        distinct = list(dict.fromkeys(faults))
        raise SettingError(("data",), f"these rows cannot be used. Mend or remove them:{listing(distinct, most=200)}")
