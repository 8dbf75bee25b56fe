"""Every Whisper that a user takes away has its whole window and its timestamps."""

import json

import ctranslate2.converters
import faster_whisper
import numpy as np
import pytest
import torch
import transformers

from tests.helpers import tiny
from tests.helpers.training import trainer_of
from tuner.errors import InputError
from tuner.space import yaml_io
from tuner.training import tasks
from tuner.training.tasks.asr import audio

WORDS = {"a": 300, "b": 1200}
SECONDS = 6


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("long")
    for word, pitch in WORDS.items():
        tiny.tone(folder / f"{word}.wav", SECONDS, pitch=pitch)
    rows = [json.dumps({"audio_filepath": f"{word}.wav", "text": word}) for word in WORDS]
    (folder / "train.jsonl").write_text("\n".join(rows * 16))
    (folder / "dev.jsonl").write_text("\n".join(rows))
    model = tiny.whisper(folder / "whisper", seconds=30, has_timestamps=True)
    # CTranslate2 takes any model with so few tokens for an English one.
    generation = transformers.GenerationConfig.from_pretrained(model)
    generation.is_multilingual = False
    del generation.lang_to_id, generation.task_to_id
    generation.save_pretrained(model)
    data = {name: str(folder / f"{name}.jsonl") for name in ("train", "dev")}
    keys = {
        "short_window": True,
        "timestamps": 1.0,
        "learning_rate": 0.005,
        "warmup_ratio": 0.1,
        "max_epochs": 1,
        "threads": 1,
    }
    return {"task": "asr", "model": model, "data": data} | keys


def test_a_window_holds_each_clip_where_its_timestamps_say(config):
    data = tasks.prepare(tasks.parse(config))
    tokenizer, joined = data.labeller.tokenizer, data.joined
    first = tokenizer.convert_tokens_to_ids("<|0.00|>")
    whole_clips, cut_clips = 0, 0
    for window, labels, prompt in zip(joined.clips, joined.labels, joined.prompts, strict=True):
        samples = audio.read(window)
        assert len(samples) <= 30 * audio.RATE
        assert prompt[-1] == tokenizer.convert_tokens_to_ids("<|startoftranscript|>")
        marks = [index for index, token in enumerate(labels) if token >= first]
        cut_clips += len(marks) % 2
        for start, end in zip(marks[::2], marks[1::2], strict=False):
            assert labels[start] == (labels[start - 1] if start else first)
            segment = samples[(labels[start] - first) * 320 : (labels[end] - first) * 320]
            pause, heard = np.split(segment, [max(0, len(segment) - SECONDS * audio.RATE)])
            assert len(pause) < 1.03 * audio.RATE
            assert not pause[200:-200].any()
            assert min(np.abs(end).max() for end in (heard[200:280], heard[-280:-200])) > 0.2
            pitch = np.abs(np.fft.rfft(heard)).argmax() * audio.RATE / len(heard)
            assert pitch == pytest.approx(WORDS[tokenizer.decode(labels[start + 1 : end]).strip()], abs=1)
            whole_clips += 1
    assert whole_clips == 32
    assert 0 < cut_clips < len(joined.clips)
    assert {len(prompt) > 1 for prompt in joined.prompts} == {False, True}


@pytest.mark.parametrize("keys", [{}, {"freeze_encoder": True}, {"lora": {"rank": 2}}])
def test_timestamps_change_neither_the_number_of_updates_nor_what_a_token_counts(config, keys):
    trainer = trainer_of(config | keys)
    assert trainer.plan.total == trainer_of(config, timestamps=0).plan.total
    batch = trainer.task.collator("train")(np.arange(32))
    assert sum(len(part["targets"]) for part in batch.parts) == trainer.data.splits["train"].tokens.sum()
    singly = [trainer.task.loss(trainer.task.collator("train")(np.array([index])), 0).true for index in range(32)]
    assert trainer.task.loss(batch, 0).true.item() == pytest.approx(sum(singly).item(), rel=1e-4)


def test_a_ctc_model_has_no_timestamps(configs):
    with pytest.raises(InputError, match="means nothing to a CTC model"):
        trainer_of(configs["ctc"], timestamps=0.3)


def test_a_recording_of_minutes_is_heard_to_its_end_by_the_pipeline_and_by_faster_whisper(config, cli, tmp_path):
    few = {"data": config["data"] | {"train_limit": 5}, "validate_every": 100}  # which so small a model can learn
    (tmp_path / "c.yaml").write_text(yaml_io.dump(config | few))
    assert cli("train", "c.yaml", "--out", "out")[0] == 0
    model = str(tmp_path / "out/best_checkpoint")
    clips = tasks.prepare(tasks.parse(config)).splits["train"].clips
    recording = np.concatenate([np.pad(audio.read(clip), (8000, 0)) for clip in clips[:28]])
    seconds = len(recording) / audio.RATE

    pipeline = transformers.pipeline("automatic-speech-recognition", model)
    chunks = pipeline(recording, return_timestamps=True, generate_kwargs={"num_beams": 1})["chunks"]
    by_pipeline = [(chunk["timestamp"][0], chunk["text"]) for chunk in chunks]
    converter = ctranslate2.converters.TransformersConverter(model, copy_files=["tokenizer.json"])
    faster = faster_whisper.WhisperModel(converter.convert(str(tmp_path / "converted")), "cpu", cpu_threads=1)
    plain = {"suppress_tokens": [], "suppress_blank": False, "condition_on_previous_text": False}  # a space is a token
    segments, _ = faster.transcribe(recording, language="en", beam_size=1, temperature=0, **plain)
    for found in (by_pipeline, [(segment.start, segment.text) for segment in segments]):
        starts = [start for start, text in found if set(text) & set(WORDS)]
        assert len(starts) == len(found)
        assert np.diff([0, *starts, seconds]).max() < 2.5 * SECONDS


def test_short_validation_leaves_the_final_scores_their_whole_window(asr):
    data = tasks.prepare(tasks.parse(asr | {"short_window": True, "short_validation": True}))
    assert [data.splits[name].frames[0] for name in ("train", data.validated_on, "dev")] == [100, 100, 150]
