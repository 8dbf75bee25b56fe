"""Finding the audio: in datasets, at a recipe's root, and after a move."""

import io

import datasets
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.helpers import tiny
from tests.helpers.speech import listed, read_clips
from tuner.errors import InputError
from tuner.training.data.source import Dataset
from tuner.training.tasks.asr import audio, manifest
from tuner.training.tasks.asr.clip import Findings


def test_kaldi_paths_start_at_the_recipes_root(tmp_path):
    tiny.tone(tmp_path / "audio/u1.wav")
    (folder := tmp_path / "data/train").mkdir(parents=True)
    (folder / "wav.scp").write_text("u1 audio/u1.wav\n")
    (folder / "text").write_text("u1 open the door\n")
    notes = []
    assert [clip.path for clip in read_clips(folder, [], notes)] == [tmp_path / "audio/u1.wav"]
    assert notes[0].endswith(f"They are read from {tmp_path}.")


@pytest.mark.parametrize("old", ["/old/machine/set/{}/u1.wav", "D:\\corpora\\set\\{}\\u1.wav"])
@pytest.mark.parametrize("place", ["m.jsonl", "manifests/m.jsonl"])
def test_absolute_paths_of_another_machine_are_found_with_one_note(tmp_path, old, place):
    for name in ("anna/u1.wav", "ben/u1.wav", "u1.wav"):
        tiny.tone(tmp_path / name)
    notes = []
    clips = read_clips(listed(tmp_path / place, old.format("anna"), old.format("ben")), [], notes)
    assert [clip.path for clip in clips] == [tmp_path / "anna/u1.wav", tmp_path / "ben/u1.wav"]
    assert [note.endswith(f"/set, where they are not. They are read from {tmp_path}.") for note in notes] == [True]


def test_a_missing_file_is_never_taken_for_its_namesake(tmp_path):
    for name in ("dev/u1.wav", "u2.wav"):
        tiny.tone(tmp_path / name)
    for names in (("u1.wav", "u2.wav"), ("/old/dev/u1.wav", "/old/dev/u2.wav")):
        clips = read_clips(listed(tmp_path / "dev/m.jsonl", *names), [])
        assert [clip.path for clip in clips] == [tmp_path / "dev/u1.wav", tmp_path / "dev/u2.wav"]


@pytest.mark.parametrize("form", ["bytes", "path", "array", "saved"])
def test_an_audio_column_gives_the_same_samples(tmp_path, form):
    tiny.tone(tmp_path / "a.flac", rate=8000)
    expected = read_clips(listed(tmp_path / "m.jsonl", "a.flac"), [])[0]
    cell = {"bytes": (tmp_path / "a.flac").read_bytes(), "path": "gone.flac"}
    if form == "path":
        cell = {"bytes": None, "path": "a.flac"}
    elif form == "array":
        samples, rate = audio.soundfile.read(io.BytesIO(cell["bytes"]))
        cell = {"array": [samples.tolist()] * 2, "sampling_rate": rate}
    table = pa.Table.from_pylist([{"path": "/their/a.flac", "audio": cell, "Said": "yes"}])
    parquet.write_table(table, source := str(tmp_path / "a.parquet"))
    if form == "saved":
        features = datasets.Features(
            path=datasets.Value("string"), audio=datasets.Audio(), Said=datasets.Value("string")
        )
        datasets.DatasetDict(dev=datasets.Dataset(table).cast(features)).save_to_disk(tmp_path / "set")
        source = Dataset(dataset=str(tmp_path / "set"))
    [clip] = manifest.read_clips(source, "dev", manifest.Columns(text="Said"), None, Findings())
    assert clip.text == "yes"
    assert clip.place.endswith(", row 1")
    np.testing.assert_array_equal(audio.read(clip), audio.read(expected))
    with pytest.raises(InputError, match=r"row 1: has no text or .*said\. Name the column with data.columns.text"):
        manifest.read_clips(source, "dev", manifest.Columns(), None, Findings())


def test_an_offset_cuts_a_stored_recording_unless_that_is_cut_already(tmp_path):
    ramp = np.linspace(0, 0.8, 8 * 16_000)
    sounds = {"whole": ramp, "cut": ramp[3 * 16_000 : 5 * 16_000]}
    rows = [
        {"audio": {"array": sound.tolist(), "sampling_rate": 16_000}, "text": name, "offset": 3, "duration": 2}
        for name, sound in sounds.items()
    ]
    parquet.write_table(pa.Table.from_pylist(rows), source := str(tmp_path / "a.parquet"))
    whole, cut = manifest.read_clips(source, "dev", manifest.Columns(), None, Findings())
    np.testing.assert_allclose(audio.read(whole), sounds["cut"], atol=1e-6)
    np.testing.assert_allclose(audio.read(cut), sounds["cut"], atol=1e-6)


def test_an_audiofolder_with_splits_is_a_dataset(tmp_path):
    for split in ("train", "validation"):
        tiny.tone(tmp_path / split / "a.wav")
        (tmp_path / split / "metadata.csv").write_text(f"file_name,text\na.wav,{split}\n")
    [clip] = manifest.read_clips(Dataset(dataset=str(tmp_path)), "dev", manifest.Columns(), None, Findings())
    assert clip.text == "validation"
    assert clip.path == tmp_path / "validation/a.wav"
