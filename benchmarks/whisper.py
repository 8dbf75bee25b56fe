"""`train: asr` against Seq2SeqTrainer: the same clips, epochs, batches, greedy evaluation and saves, on one thread."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from tuner.training import scoring, tasks
from tuner.training.tasks.asr import audio
from tuner.training.trainer import Trainer


def ours(settings: dict[str, Any]) -> float:
    trainer = Trainer(tasks.parse(settings))
    trainer.fit()
    return trainer.reports[-1]["wer"]


def theirs(settings: dict[str, Any]) -> float:
    """The usual recipe, with features made once beforehand."""
    config = tasks.parse(settings)
    splits = tasks.prepare(config).splits
    processor = transformers.AutoProcessor.from_pretrained(config.model, language=config.language, task="transcribe")
    model = transformers.WhisperForConditionalGeneration.from_pretrained(config.model)
    model.generation_config.update(language=config.language, task="transcribe", forced_decoder_ids=None)
    sets = {
        name: [
            {
                "input_features": processor(audio.read(clip), sampling_rate=audio.RATE).input_features[0],
                "labels": processor.tokenizer(f" {clip.text}").input_ids[1:],
            }
            for clip in split.clips
        ]
        for name, split in splits.items()
    }

    def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        labels = [torch.tensor(row["labels"]) for row in rows]
        return {
            "input_features": torch.stack([torch.from_numpy(row["input_features"]) for row in rows]),
            "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100),
        }

    def measure(output: Any) -> dict[str, float]:
        texts = processor.batch_decode([row[row >= 0] for row in output.predictions], skip_special_tokens=True)
        references = [scoring.normalize(text) for text in splits["dev"].references]
        hypotheses = [scoring.normalize(text) for text in texts]
        return scoring.score(references, hypotheses)

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.Seq2SeqTrainingArguments(
            folder,
            num_train_epochs=config.max_epochs,
            learning_rate=config.learning_rate,
            per_device_train_batch_size=config.batch_size,
            per_device_eval_batch_size=config.eval_batch_size,
            eval_strategy="epoch",
            save_strategy="epoch",
            predict_with_generate=True,
            generation_max_length=config.max_output_length + 4,  # its limit counts the prompt
            dataloader_pin_memory=False,
            report_to=[],
        )
        trainer = transformers.Seq2SeqTrainer(
            model, arguments, collate, sets["train"], sets["dev"], compute_metrics=measure
        )
        trainer.remove_callback(transformers.ProgressCallback)
        trainer.train()
    return [row["eval_wer"] for row in trainer.state.log_history if "eval_wer" in row][-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("dev", type=Path)
    parser.add_argument("--clips", type=int, default=32, help="to train on; half as many are decoded")
    parser.add_argument("--epochs", type=int, default=1)
    args = parser.parse_args()
    data = {"train": str(args.train), "dev": str(args.dev), "train_limit": args.clips, "dev_limit": args.clips // 2}
    settings = {"task": "asr", "model": "openai/whisper-tiny", "language": "en", "data": data, "threads": 1}
    settings |= {"max_epochs": args.epochs, "learning_rate": 3e-5, "max_output_length": 40}
    torch.set_num_threads(1)
    # Neither side should pay for the first import or the first read of the files.
    ours(settings | {"data": data | {"train_limit": 1, "dev_limit": 1}, "max_epochs": 1, "short_window": True})
    seconds = {}
    for name, run, short in (
        ("Seq2SeqTrainer", theirs, False),
        ("30 s window", ours, False),
        ("short window", ours, True),
    ):
        began = time.perf_counter()
        wer = run(settings | {"short_window": short})
        seconds[name] = time.perf_counter() - began
        speedup = seconds["Seq2SeqTrainer"] / seconds[name]
        print(f"{name}: {seconds[name]:.0f} s, {speedup:.2f}x, WER {wer:.1f}", flush=True)


if __name__ == "__main__":
    main()
