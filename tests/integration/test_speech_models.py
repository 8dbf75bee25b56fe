"""MMS, w2v-BERT, masking, short and silent clips, and a frozen encoder."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from tests.helpers import tiny
from tests.helpers.searches import curve_of
from tests.helpers.training import fitted, trainer_of
from tuner.errors import InputError
from tuner.training import tasks
from tuner.training.evaluate import evaluate
from tuner.training.loops import Hypothesis
from tuner.training.tasks.asr import audio, speech


@pytest.fixture
def asr(tmp_path):
    def settings(family, **model_keys):
        torch.manual_seed(0)
        data = dict.fromkeys(("train", "dev"), tiny.recordings(tmp_path))
        keys = {"max_epochs": 2, "batch_size": 2, "learning_rate": 0.01, "threads": 1}
        model = getattr(tiny, family)(tmp_path / family, **model_keys)
        language = {"whisper": "en", "mms": "yor"}.get(family)
        return {"task": "asr", "model": model, "data": data, "language": language} | keys

    return settings


def clips_saying(folder, *rows):
    """Rows of a text and a length in seconds."""
    for index, (_, seconds) in enumerate(rows):
        tiny.tone(folder / f"c{index}.wav", seconds, pitch=200 + 900 * index)
    lines = [json.dumps({"audio": f"c{index}.wav", "text": text}) for index, (text, _) in enumerate(rows)]
    (folder / "c.jsonl").write_text("\n".join(lines))
    return dict.fromkeys(("train", "dev"), str(folder / "c.jsonl"))


def own_loss(folder, data):
    """Of a saved CTC model, by plain transformers."""
    model = transformers.AutoModelForCTC.from_pretrained(folder)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    dev = data.splits["dev"]
    total = 0
    for clip in dev.clips:
        labels = tokenizer(data.normalize(clip.text), return_tensors="pt")["input_ids"]
        total += model(
            **extractor(audio.read(clip), sampling_rate=16000, return_tensors="pt"), labels=labels
        ).loss.item()
    return pytest.approx(total / dev.tokens.sum(), rel=1e-3)


def test_mms_starts_from_the_languages_adapter_and_a_frozen_one_trains_only_that(asr, tmp_path):
    config = asr("mms")
    trainer = trainer_of(config, freeze_encoder=True)
    adapter = safetensors.torch.load_file(f"{config['model']}/adapter.yor.safetensors")
    trained = {name: weight.data for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    torch.testing.assert_close(trained, adapter)
    trainer.fit()
    trainer.task.save(tmp_path / "saved")
    assert trainer.reports[0]["loss"] > trainer.reports[1]["loss"] == own_loss(tmp_path / "saved", trainer.data)
    tasks.check_model(trainer.config, trainer.data)


def test_mms_asks_for_its_language_and_takes_a_new_one(asr):
    config = asr("mms")
    for language, words in {None: "an adapter for each language", "yo": "has no 'yo'. It has yor"}.items():
        with pytest.raises(InputError, match=words):
            trainer_of(config, language=language)
    trainer = fitted(config, language="grk")
    assert "no adapter for grk" in trainer.data.notes[0]
    assert np.isfinite(trainer.reports[-1]["loss"])


@pytest.mark.parametrize("add_adapter", [False, True])
def test_w2v_bert_hears_filterbanks(asr, tmp_path, add_adapter):
    config = asr("w2v_bert", add_adapter=add_adapter, ctc_loss_reduction="sum")
    trainer = fitted(config)
    tasks.check_model(trainer.config, trainer.data)
    trainer.task.save(tmp_path / "saved")
    assert trainer.reports[0]["loss"] > trainer.reports[1]["loss"] == own_loss(tmp_path / "saved", trainer.data)
    trainer.model.train()
    batch = trainer.task.collator("dev")(np.array([0]))
    assert {trainer.task.encoded(batch).shape[1] for _ in range(40)} == {trainer.data.splits["dev"].frames[0]}


@pytest.mark.parametrize("family", ["wav2vec2", "w2v_bert"])
def test_a_clip_shorter_than_a_mask_is_trained_and_one_too_short_for_its_text_is_named(asr, tmp_path, family):
    config = asr(family, mask_time_length=10)
    trainer = fitted(config, data=clips_saying(tmp_path, ("no", 0.18), ("yes", 1)), batch_size=1)
    assert [report["skipped_updates"] for report in trainer.reports] == [0, 0]
    with pytest.raises(InputError, match=r"c.jsonl:1: 0.18 s is too short for a transcript of 11"):
        trainer_of(config, data=clips_saying(tmp_path, ("a long text", 0.18), ("yes", 1)))
    with pytest.raises(InputError, match=r"c.jsonl:1: 0.010 s is too short for the model"):
        trainer_of(config, data=clips_saying(tmp_path, ("", 0.01), ("yes", 1)))


@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_clips_without_words_are_trained_and_noted(asr, tmp_path, family):
    config = asr(family) | {"batch_size": 1}
    trainer = fitted(config, data=clips_saying(tmp_path, ("open the door", 1), ("", 1), ("...", 1)))
    assert trainer.data.notes[0].startswith("2 clips have no words")
    assert [report["skipped_updates"] for report in trainer.reports] == [0, 0]
    heard = [Hypothesis(text) for text in ("open the door", "oh", "")]
    trainer.task.evaluate = lambda batch, beam, stop_loops: (0, [heard[index] for index in batch.indices])
    scores = evaluate(trainer.task, trainer.data, "dev", trainer.config)[0]
    assert scores["insertions"] == 1
    assert scores["wer"] == pytest.approx(100 / 3)
    with pytest.raises(InputError, match=r"c.jsonl:1: the transcript has no words, nor has any other"):
        trainer_of(config, data=clips_saying(tmp_path, ("", 1), ("...", 1)))


def test_whisper_may_begin_with_a_lone_space_or_stay_silent_and_so_may_its_checkpoint(asr, tmp_path):
    texts = ["Ẹ ku", "", "o'o"]
    data = clips_saying(tmp_path, *((text, 1) for text in texts))
    trainer = fitted(asr("whisper"), data=data, batch_size=3, validate_every=150, max_epochs=1)
    assert evaluate(trainer.task, trainer.data, "dev", trainer.config)[1] == texts
    assert evaluate(trainer.task, trainer.data, "dev", trainer.config, beam=2)[1] == texts
    trainer.task.save(tmp_path / "saved")
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "saved"))
    options = {"num_beams": 1, "max_new_tokens": 20}
    clips = trainer.data.splits["dev"].clips
    assert [pipeline(audio.read(clip), generate_kwargs=options)["text"].strip() for clip in clips] == texts
    assert pipeline.model.generation_config.suppress_tokens == pipeline.tokenizer.convert_tokens_to_ids(["#"])


def test_whisper_masks_the_shares_that_are_asked_for_and_only_in_training(asr):
    task = trainer_of(asr("whisper"), spec_augment={"time": 0.2, "feature": 0.25}).task
    seen = []
    task.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0] == 0))
    for is_training in (True, False):
        task.model.train(is_training)
        task.loss(task.collator("train")(np.arange(40) % 5), 0)
    assert seen[0].all(1).float().mean() == pytest.approx(0.2, abs=0.04)  # spans may overlap
    assert seen[0].all(2).float().mean() == pytest.approx(0.25, abs=0.04)
    assert not seen[1].any()


def test_a_ctc_model_that_masked_nothing_can_be_made_to(asr):
    config = asr("wav2vec2", mask_time_prob=0.0) | {"max_epochs": 1}
    losses = [fitted(config, spec_augment=masks).reports[0]["train_loss"] for masks in (None, False, {"time": 0.5})]
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize("family", ["whisper", "w2v_bert"])
def test_a_frozen_encoder_runs_once_for_the_whole_search_unless_it_is_masked(asr, monkeypatch, family):
    # In transformers 5.17 each run of the encoder draws a random number, which would shift the last dropout.
    model_keys = {"final_dropout": 0.0} if family == "w2v_bert" else {}
    config = asr(family, **model_keys) | {"freeze_encoder": True, "spec_augment": False, "dropout": 0.1}

    def run(**keys):
        trainer = trainer_of(config, **keys)
        clips = []
        trainer.task.encoder.register_forward_pre_hook(lambda _, inputs: clips.append(len(inputs[0])))
        trainer.fit()
        return sum(clips), [report["loss"] for report in trainer.reports]

    first, second = run(), run()
    assert first[0] == 5
    assert second[0] == 0
    assert first[1] == second[1]  # train and dev are the same five clips
    assert run(spec_augment={"time": 0.1})[0] == 20
    monkeypatch.setattr(speech, "has_room", lambda *_: False)
    assert run() == (20, pytest.approx(first[1], rel=1e-4))


def test_a_frozen_encoder_is_not_taken_from_another_model(asr, tmp_path):
    config = asr("whisper") | {"freeze_encoder": True}
    fitted(config)
    shutil.copytree(config["model"], tmp_path / "first")
    tiny.whisper(tmp_path / "whisper")  # other weights under the same name
    shutil.copytree(config["model"], tmp_path / "second")
    curves = [curve_of(fitted(config, model=str(tmp_path / name)).reports) for name in ("whisper", "second", "first")]
    assert curves[0] == curves[1] != curves[2]
