"""How a Whisper transcribes one long recording, joined from clips, against the same clips one by one."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ctranslate2.converters
import faster_whisper
import numpy as np
import transformers

from tuner.training import scoring
from tuner.training.tasks.asr import audio
from tuner.training.tasks.asr.clip import Findings
from tuner.training.tasks.asr.manifest import Columns, read_clips

_PAUSE_SECONDS = 0.5


class Segment(NamedTuple):
    start: float
    end: float
    text: str


Transcribe = Callable[[np.ndarray, bool], list[Segment]]
"""It takes samples, and whether they are a long recording."""


def pipeline(model: str, language: str) -> Transcribe:
    """Greedy, with nothing to catch a loop."""
    transcribe = transformers.pipeline("automatic-speech-recognition", model)

    def segments(samples: np.ndarray, is_long: bool) -> list[Segment]:
        found = transcribe(samples, return_timestamps=is_long, generate_kwargs={"language": language, "num_beams": 1})
        chunks = found["chunks"] if is_long else [{"timestamp": (0, None), "text": found["text"]}]
        seconds = len(samples) / audio.RATE
        return [
            Segment(chunk["timestamp"][0] or 0, chunk["timestamp"][1] or seconds, chunk["text"]) for chunk in chunks
        ]

    return segments


def faster(model: str, language: str, scratch: str) -> Transcribe:
    """At its defaults: a beam of 5, and sampling where that fails its checks."""
    converter = ctranslate2.converters.TransformersConverter(model, copy_files=["tokenizer.json"])
    loaded = faster_whisper.WhisperModel(converter.convert(scratch, force=True), "cpu")
    ctranslate2.set_random_seed(0)

    def segments(samples: np.ndarray, is_long: bool) -> list[Segment]:
        found, _ = loaded.transcribe(samples, language=language, without_timestamps=not is_long)
        return [Segment(segment.start, segment.end, segment.text) for segment in found]

    return segments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, such as best_checkpoint")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--language", default="it")
    parser.add_argument("--long-only", action="store_true", help="leave out the clips one by one")
    args = parser.parse_args()
    clips = read_clips(str(args.manifest), "test", Columns(), None, Findings())
    waves = [audio.read(clip) for clip in clips]
    pause = round(_PAUSE_SECONDS * audio.RATE)
    recording = np.concatenate([np.pad(wave, (pause, 0)) for wave in waves])
    ends = np.cumsum([pause + len(wave) for wave in waves]) / audio.RATE
    middles = ends - np.array([len(wave) for wave in waves]) / audio.RATE / 2
    reference = scoring.normalize(" ".join(clip.text for clip in clips))

    def wer(segments: list[Segment]) -> str:
        scores = scoring.score([reference], [scoring.normalize(" ".join(part.text for part in segments))], ["cer"])
        return f"WER {scores['wer']:.1f}, CER {scores['cer']:.1f}"

    print(f"{len(clips)} clips, {ends[-1]:.0f} s, {len(reference.split())} words")
    with tempfile.TemporaryDirectory() as scratch:
        tools = {
            "pipeline": pipeline(args.model, args.language),
            "faster-whisper": faster(args.model, args.language, scratch),
        }
        for name, transcribe in tools.items():
            found = transcribe(recording, True)
            spoken = [part for part in found if part.text.strip()]
            dropped = sum(not any(part.start <= middle <= part.end for part in spoken) for middle in middles)
            print(f"{name}, joined: {wer(found)}; {len(spoken)} segments; {dropped} clips lie in none", flush=True)
            if not args.long_only:
                singly = [part for wave in waves for part in transcribe(wave, False)]
                print(f"{name}, one by one: {wer(singly)}", flush=True)


if __name__ == "__main__":
    main()
