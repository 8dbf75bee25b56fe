import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from tests.helpers import tiny
from tests.helpers.searches import curve_of
from tests.helpers.speech import read_clips
from tests.helpers.training import fitted, trainer_of
from tuner.errors import InputError
from tuner.training import tasks
from tuner.training.evaluate import evaluate
from tuner.training.tasks.asr import audio
from tuner.training.tasks.asr.clip import Clip


@pytest.mark.parametrize("short", [False, True])
def test_whisper_learns_and_its_checkpoint_transcribes_through_the_pipeline(asr, tmp_path, short):
    trainer = fitted(asr, short_window=short, validate_every=60, batch_size=5)
    scores, hypotheses = evaluate(trainer.task, trainer.data, "dev", trainer.config)
    assert scores["cer"] < 60
    assert scores["perplexity"] < 1.5
    assert {name: split.frames[0] for name, split in trainer.data.splits.items()} == {
        "train": 100 if short else 150,
        "dev": 150,
    }
    (saved := tmp_path / "saved").mkdir()
    trainer.save(saved)
    pipeline = transformers.pipeline("automatic-speech-recognition", str(saved))
    assert (pipeline.model.config.max_source_positions, pipeline.feature_extractor.chunk_length) == (150, 3)
    clips = trainer.data.splits["dev"].clips
    assert [
        pipeline(audio.read(clip), generate_kwargs={"num_beams": 1, "max_new_tokens": 40})["text"].strip()
        for clip in clips
    ] == hypotheses


def test_cached_features_equal_the_extractors_and_are_computed_once(asr, monkeypatch):
    task = trainer_of(asr).task
    seen = []
    task.model.model.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    task.loss(task.collator("dev")(np.arange(5)), 0)
    waves = [audio.read(clip) for clip in task.data.splits["dev"].clips]
    torch.testing.assert_close(seen[0], task.extractor(waves, sampling_rate=16000, return_tensors="pt").input_features)
    monkeypatch.setattr(audio, "read", None)
    fitted(asr, max_epochs=1)


@pytest.mark.parametrize("kind", ["whisper", "ctc"])
def test_trials_repeat_resume_and_share_no_weights(asr, models, tmp_path, kind):
    asr["model"] = models[kind]
    whole, cut = fitted(asr), trainer_of(asr)
    cut.is_done = lambda: bool(cut.reports)
    cut.fit()
    (saved := tmp_path / "saved").mkdir()
    cut.save(saved)
    resumed = trainer_of(asr)
    resumed.restore(saved)
    resumed.fit()
    assert curve_of(resumed.reports) == curve_of(whole.reports)
    assert ("perplexity" in whole.reports[0]) == (kind == "whisper")
    one_by_one = evaluate(whole.task, whole.data, "dev", whole.config.model_copy(update={"eval_batch_size": 1}))[0]
    assert one_by_one["loss"] == pytest.approx(whole.reports[-1]["loss"], rel=1e-5)


def test_a_ctc_model_gets_the_characters_of_the_text(asr, models, tmp_path):
    trainer = fitted(asr, model=models["ctc"], max_epochs=4, freeze_encoder=True)
    assert trainer.reports[-1]["loss"] < trainer.reports[0]["loss"]
    assert len(trainer.parameters) == 2
    trainer.task.save(tmp_path / "saved")
    tokenizer = transformers.AutoProcessor.from_pretrained(tmp_path / "saved").tokenizer
    assert transformers.AutoModelForCTC.from_pretrained(tmp_path / "saved").config.vocab_size == len(tokenizer)
    assert tokenizer.decode(trainer.data.splits["dev"].labels[2], group_tokens=False) == "ọ̀rọ̀ náà dára"
    assert not trainer_of(asr, model=str(tmp_path / "saved")).data.labeller.is_new


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.jsonl", json.dumps({"audio": {"path": "clips/a.wav"}, "transcription": '"Go, now" he said'})),
        ("m.tsv", 'client_id\tpath\tsentence\tup_votes\nx\ta.wav\t"Go, now" he said\t2\n'),
        ("metadata.csv", 'file_name,text\nclips/a.wav,"""Go, now"" he said"\n'),
        ("m.csv", '\ufeffMy clips;;\r\n\r\nFile Name;Sentence;\r\n;;\r\nclips\\a.wav;"""Go, now"" he said";\r\n'),
        ("wav.scp", "one clips/a.wav\n"),
    ],
)
def test_every_kind_of_manifest_gives_the_same_clip(tmp_path, name, content):
    tiny.tone(tmp_path / "clips/a.wav")
    (tmp_path / name).write_bytes(content.encode())
    (tmp_path / "text").write_text('one "Go, now" he said\n')
    faults = []
    clips = read_clips(tmp_path if name == "metadata.csv" else tmp_path / name, faults)
    assert faults == []
    assert [(clip.path, clip.text) for clip in clips] == [(tmp_path / "clips/a.wav", '"Go, now" he said')]


def test_kaldi_segments_are_cut_and_commands_never_run(tmp_path):
    tiny.tone(tmp_path / "a.wav", 2, rate=8000)
    (tmp_path / "wav.scp").write_text(f"a a.wav\nb touch {tmp_path}/ran |\n")
    (tmp_path / "segments").write_text("a1 a 0.5 1.25\nb1 b 0 1\n")
    (tmp_path / "text").write_text("a1 yes\nb1 no\n")
    faults = []
    assert [len(audio.read(clip)) for clip in read_clips(tmp_path, faults)] == [12000]
    assert ["wav.scp:2: is a command" in fault for fault in faults] == [True]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("suffix", "rate", "channels"), [("wav", 8000, 1), ("flac", 44100, 2), ("mp3", 48000, 1), ("ogg", 22050, 2)]
)
def test_any_format_and_rate_becomes_16_khz_mono(tmp_path, suffix, rate, channels):
    tiny.tone(path := tmp_path / f"a.{suffix}", 1, rate, channels, pitch=440)
    samples = audio.read(Clip("", path, "a"))
    assert len(samples) == 16000
    assert np.abs(np.fft.rfft(samples)).argmax() == 440


def test_all_faulty_rows_are_listed_together(asr, tmp_path):
    tiny.tone(tmp_path / "long.wav", 4)
    tiny.tone(tmp_path / "cut.flac", 2)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "cut.flac").read_bytes()[:3000])
    shutil.copy(tmp_path / "all.jsonl", tmp_path / "junk.wav")
    (tmp_path / "m.csv").write_text("path,text\n0.wav,fine\ngone.wav,a\njunk.wav,a\n1.wav\nlong.wav,a\ncut.flac,a\n")
    asr["data"]["dev"] = str(tmp_path / "m.csv")
    with pytest.raises(InputError) as error:
        tasks.prepare(tasks.parse(asr), thorough=True)
    expected = ["5: has no text", "3: no such file", "4: ", "6: 4.0 s is longer", "7: "]
    lines = str(error.value).splitlines()[1:]
    assert [f"m.csv:{words}" in line for words, line in zip(expected, lines, strict=True)] == [True] * 5


def test_a_clip_that_is_too_long_can_be_skipped_and_is_counted(asr, tmp_path):
    tiny.tone(tmp_path / "long.wav", 4)
    (tmp_path / "m.csv").write_text("path,text\n0.wav,a\nlong.wav,a\n")
    asr["data"] |= {"dev": str(tmp_path / "m.csv"), "too_long": "skip"}
    data = tasks.prepare(tasks.parse(asr), thorough=True)
    assert len(data.splits["dev"].labels) == 1
    assert any(note.startswith("1 of 2 clips are skipped") for note in data.notes)


@pytest.mark.parametrize(("language", "words"), [(None, "Name the language"), ("englsh", "Did you mean 'english'")])
def test_the_language_is_never_guessed(asr, language, words):
    with pytest.raises(InputError, match=words):
        trainer_of(asr, language=language)


def test_a_ctc_model_keeps_what_it_knows_of_each_character_when_it_gets_new_ones(asr, models, tmp_path):
    first = trainer_of(asr, model=models["ctc"])
    first.task.save(tmp_path / "saved")
    vocabulary = json.loads((tmp_path / "saved/vocab.json").read_text())
    vocabulary["ß"] = vocabulary.pop("á")
    (tmp_path / "saved/vocab.json").write_text(json.dumps(vocabulary))
    second = trainer_of(asr, model=str(tmp_path / "saved"))
    old, new = first.model.lm_head, second.model.lm_head
    rows = second.data.labeller.tokenizer.get_vocab()
    for symbol, like in {"<pad>": "<pad>", "r": "r", "á": "a"}.items():
        assert new.weight[rows[symbol]].equal(old.weight[vocabulary[like]])
    assert new.bias[rows["á"]] < new.bias[rows["a"]]
