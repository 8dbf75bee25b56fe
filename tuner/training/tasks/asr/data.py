"""Define the keys of `train: asr`, and read and check its recordings and transcripts."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from tuner.errors import SettingError, listing
from tuner.space.document import Settings
from tuner.training import scoring, tasks
from tuner.training.config import ModelName, TrainConfig
from tuner.training.data import cache
from tuner.training.data.source import DataFiles, Source, blaming, stamp
from tuner.training.plan import Indices
from tuner.training.pretrained import hub
from tuner.training.tasks.asr import labels, timestamps
from tuner.training.tasks.asr.clip import Clip, Findings, Joined
from tuner.training.tasks.asr.labels import POSITIONS_PER_SECOND
from tuner.training.tasks.asr.manifest import Columns, read_clips

JOINED = "joined"
_SHORT_DEV = "dev on the short window"
Measured = list[tuple[Clip, float]]
"""A list of clips, each with its length in seconds."""


class DataConfig(DataFiles[Source]):
    columns: Columns = Columns()
    """The user's column names, where they differ from the defaults."""


class SpecAugment(Settings):
    time: float = Field(default=0.0, ge=0, lt=1)
    """The share of frames that are masked."""
    feature: float = Field(default=0.0, ge=0, lt=1)
    """The share of mel bins that are masked or, for a CTC model, of channels."""


class Config(TrainConfig):
    data: DataConfig
    model: ModelName
    language: str | None = None
    speech_task: Literal["transcribe", "translate"] = "transcribe"
    freeze_encoder: bool = False
    short_window: bool = False
    """Train Whisper on a window as long as the longest training clip. It is scored and saved with its own."""
    short_validation: bool = False
    """With `short_window`, validate each epoch on it too. The final scores still have the model's own window."""
    keep_characters: bool = True
    """A CTC model's new output layer starts from the old one, for the characters that both have."""
    timestamps: float = Field(default=0.5, ge=0, le=1)
    """The share of the training clips that Whisper also hears joined into full windows, with timestamps."""
    spec_augment: SpecAugment | None = None
    normalize_text: Literal["basic", "none"] = "basic"
    learning_rate: float = Field(default=1e-5, ge=0)
    batch_size: int = Field(default=8, ge=1)
    eval_batch_size: int = Field(default=16, ge=1)

    @field_validator("normalize_text", mode="before")
    @classmethod
    def _null_is_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @field_validator("spec_augment", mode="before")
    @classmethod
    def _false_masks_nothing(cls, value: Any) -> Any:
        return {} if value is False else value

    @property
    def source(self) -> str:
        return self.init_from or self.model

    @property
    def text_metrics(self) -> set[str]:
        return super().text_metrics | {"cer"}


@dataclass(kw_only=True)
class Split(tasks.Split):
    clips: Sequence[Clip | Joined]
    labels: list[list[int]]
    frames: Indices
    """The number of encoder outputs for each clip."""
    prompts: list[list[int]] = field(default_factory=list)
    """What Whisper's decoder is given before each clip's labels."""


@dataclass(kw_only=True)
class Data(tasks.Data):
    splits: dict[str, Split]
    labeller: labels.Labeller
    window: int
    """Whisper's input window in seconds, or 0 for a CTC model."""
    joined: Split | None = None
    """Training clips that are joined into full windows, with timestamps."""
    replaced: dict[int, int] = field(default_factory=dict)
    """For some training clips, the window of `joined` that is trained in their place."""

    def examples(self, split: str) -> Split:
        return self.joined if split == JOINED and self.joined else self.splits[split]

    def examples_as_seen(self) -> list[tuple[str, str]]:
        train = self.splits["train"]
        first = train.clips[0]
        assert isinstance(first, Clip)
        shown = [(first.place, f"{first.path.name} → {self._decoded(train)}")]
        if self.joined:
            shown.append(("clips that are joined, with timestamps", self._decoded(self.joined)))
        return shown

    def _decoded(self, split: Split) -> str:
        options = {"decode_with_timestamps": True} if self.window else {"group_tokens": False}
        tokenizer = copy.copy(self.labeller.tokenizer)
        tokenizer.clean_up_tokenization_spaces = False  # as an argument, it does not reach the text between timestamps
        prompt = split.prompts[0] if split.prompts else []
        return tokenizer.decode(prompt, **options) + tasks.in_the_loss(tokenizer.decode(split.labels[0], **options))


def prepare(config: Config, thorough: bool) -> Data:
    hub.check_packages("asr", config, "soundfile", "soxr")
    files = config.data
    keys = (config.language, config.speech_task, config.normalize_text)
    windows = (config.short_window, config.short_validation, config.timestamps)
    data = _prepare(
        files, config.source, *keys, *windows, thorough, stamp(files.train, files.dev, files.test, config.source)
    )
    if not data.window:
        if config.metric == "perplexity":
            raise SettingError(("metric",), "a CTC model has no perplexity. Use wer, cer or loss.")
        for key in ("label_smoothing", "short_window", "timestamps"):
            if key in config.model_fields_set and getattr(config, key):
                raise SettingError((key,), "means nothing to a CTC model. Remove it.")
    return data


@functools.lru_cache(maxsize=4)
def _prepare(
    files: DataConfig,
    source: str,
    language: str | None,
    speech_task: str,
    normalize_text: str,
    short_window: bool,
    short_validation: bool,
    timestamp_share: float,
    thorough: bool,
    _stamp: Any,
) -> Data:
    model = hub.read_config(source)
    kind = model.get("model_type")
    is_whisper = kind == "whisper"
    if not is_whisper and "conv_stride" not in model and kind != "wav2vec2-bert":
        raise SettingError(("model",), f"{source} is a {kind}, not Whisper or a model like wav2vec2.")
    window = model["max_source_positions"] // POSITIONS_PER_SECOND if is_whisper else 0
    normalize = scoring.normalize if normalize_text == "basic" else str
    findings = Findings()
    measured = {name: _measured(files, name, window, thorough, findings) for name in files.splits()}
    _refuse(findings.faults)
    for name, clips in measured.items():
        _check_words(name, [clip for clip, _ in clips], normalize, findings.notes)

    windows = dict.fromkeys(measured, window)
    if short_window and is_whisper:
        heard = measured.values() if short_validation else [measured["train"]]
        windows["train"] = math.ceil(max(seconds for clips in heard for _, seconds in clips))
        if short_validation:
            measured[_SHORT_DEV], windows[_SHORT_DEV] = measured["dev"], windows["train"]
    if is_whisper:
        labeller: labels.Labeller = labels.WhisperLabeller(source, model, language, speech_task)
    else:
        texts = [clip.text for clip, _ in measured["train"]]
        labeller = labels.CtcLabeller(source, model, language, texts, normalize, findings.notes)
    if files.too_long == "skip" and isinstance(labeller, labels.WhisperLabeller):
        measured = {name: _with_room(clips, labeller, findings.notes) for name, clips in measured.items()}
    splits = {name: _labelled(clips, labeller, windows[name], findings.faults) for name, clips in measured.items()}
    _refuse(findings.faults)
    paths = dict.fromkeys(clip.path for clips in measured.values() for clip, _ in clips)
    scratch = cache.scratch_folder()  # where the audio inside a dataset is unpacked, anew each time
    data = Data(
        splits=splits,
        width=hub.width_of(model),
        is_pretrained=True,
        has_perplexity=is_whisper,
        validated_on=_SHORT_DEV if _SHORT_DEV in splits else "dev",
        normalize=normalize,
        notes=list(dict.fromkeys(findings.notes)),
        recordings=[path for path in paths if not path.is_relative_to(scratch)],
        labeller=labeller,
        window=window,
    )
    _add_timestamps(data, measured["train"], timestamp_share)
    return data


def _add_timestamps(data: Data, clips: Measured, share: float) -> None:
    labeller, train = data.labeller, data.splits["train"]
    if not (isinstance(labeller, labels.WhisperLabeller) and labeller.has_timestamps):
        return
    examples = [timestamps.Example(*measured, ids) for measured, ids in zip(clips, train.labels, strict=True)]
    if not (windows := list(timestamps.windows(examples, share, labeller, data.window))):
        return
    tokens = np.array([len(window.labels) for window in windows])
    data.joined = Split(
        lengths=tokens,
        tokens=tokens,
        frames=np.full(len(windows), data.window * POSITIONS_PER_SECOND),
        clips=[window.audio for window in windows],
        labels=[window.labels for window in windows],
        prompts=[window.prompt for window in windows],
    )
    data.replaced = {window.first: index for index, window in enumerate(windows)}
    train.tokens = train.tokens.copy()  # `lengths` stay the clips' own, so that the windows spread over the batches
    train.tokens[list(data.replaced)] = tokens


def _measured(files: DataConfig, name: str, window: int, decode: bool, findings: Findings) -> Measured:
    from tuner.training.tasks.asr import audio

    source, limit = files.splits()[name]
    with blaming(name):
        clips = read_clips(source, name, files.columns, limit, findings)
    measured = []
    skipped = []
    for clip in clips:
        try:
            seconds = audio.measure(clip, decode)
            if not window or seconds <= window:
                measured.append((clip, seconds))
            elif files.too_long == "skip":
                skipped.append(f"{clip.place}: {seconds:.1f} s")
            else:
                raise ValueError(
                    f"{seconds:.1f} s is longer than the model's window of {window} s. Split the clip, "
                    "or set data.too_long: skip"
                )
        except ValueError as error:
            findings.faults.append(f"{clip.place}: {error}")
    if skipped:
        findings.notes.append(
            f"{len(skipped):,} of {len(clips):,} clips are skipped, as over {window} s:{listing(skipped, most=3)}"
        )
    if skipped and not measured:
        raise SettingError(("data", name), f"every clip is longer than the model's window of {window} s. Split them.")
    orders: dict[str, Sequence[Any]] = {
        "length": [seconds for _, seconds in measured],
        "text": [clip.text for clip in clips],
        "file name": [str(clip.path) for clip in clips],
    }
    findings.notes += files.notes_on_order(name, orders)
    return measured


def _check_words(name: str, clips: list[Clip], normalize: Callable[[str], str], notes: list[str]) -> None:
    """Warn of clips without words, or raise if all are so. Silence is worth teaching, but a transcript may be lost."""
    wordless = [clip.place for clip in clips if not normalize(clip.text)]
    if len(wordless) == len(clips):
        raise SettingError(("data", name), f"{wordless[0]}: the transcript has no words, nor has any other in the set.")
    if wordless:
        have = "1 clip has" if len(wordless) == 1 else f"{len(wordless):,} clips have"
        notes.append(f"{have} no words. What is heard in them counts as insertions:{listing(wordless, most=3)}")


def _with_room(clips: Measured, labeller: labels.WhisperLabeller, notes: list[str]) -> Measured:
    """Return the clips whose transcript fits the decoder, or all if none does, so that they are refused."""
    fitting = [one for one in clips if len(labeller.encode(one[0].text)) <= labeller.room]
    if 0 < len(fitting) < len(clips):
        skipped = sorted(clip.place for clip, _ in set(clips) - set(fitting))
        notes.append(
            f"{len(skipped):,} of {len(clips):,} clips are skipped, for their long text:{listing(skipped, most=3)}"
        )
    return fitting or clips


def _labelled(clips: Measured, labeller: labels.Labeller, window: int, faults: list[str]) -> Split:
    encoded = [labeller.encode(clip.text) for clip, _ in clips]
    for (clip, seconds), ids in zip(clips, encoded, strict=True):
        if fault := labeller.fault(ids, seconds):
            faults.append(f"{clip.place}: {fault}")
    tokens = np.array([len(ids) for ids in encoded])
    if isinstance(labeller, labels.CtcLabeller):
        frames = np.array([labeller.frames(seconds) for _, seconds in clips])
    else:
        frames = np.full(len(clips), window * POSITIONS_PER_SECOND)
    return Split(
        lengths=tokens if window else frames,  # Whisper pads every clip to its window, so only transcripts differ
        tokens=tokens,
        frames=frames,
        references=[clip.text for clip, _ in clips],
        clips=[clip for clip, _ in clips],
        labels=encoded,
        prompts=[labeller.prompt] * len(clips) if isinstance(labeller, labels.WhisperLabeller) else [],
    )


def _refuse(faults: list[str]) -> None:
    if faults:
        distinct = list(dict.fromkeys(faults))
        raise SettingError(("data",), f"these rows cannot be used. Mend or remove them:{listing(distinct, most=200)}")
