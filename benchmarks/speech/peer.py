"""What a user would write instead: Seq2SeqTrainer.hyperparameter_search, with Optuna and its median pruner.

It searches the space of a finished `tuner` run on Whisper, for as long as that took.
Then the models of both sides are scored alike.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import optuna
import torch
import transformers

from tuner.record.folder import RunFolder
from tuner.space.spec import Spec
from tuner.training import precision, scoring, tasks
from tuner.training.final_scores import Scorer
from tuner.training.tasks.asr import audio

_THEIR_NAMES = {"learning_rate": "learning_rate", "warmup_ratio": "warmup_steps", "grad_clip": "max_grad_norm"}
_PROMPT_TOKENS = 4


def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    labels = [torch.tensor(row["labels"]) for row in rows]
    return {
        "input_features": torch.stack([torch.from_numpy(row["input_features"]) for row in rows]),
        "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100),
    }


class Deadline(transformers.TrainerCallback):
    """Ends the search, but only after the epoch that is under way has been validated."""

    def __init__(self, seconds: float) -> None:
        self.at = time.monotonic() + seconds

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop |= time.monotonic() > self.at


def search(spec: Spec, seconds: float, folder: Path) -> Path:
    """The usual recipe, with features made beforehand, and our precision, normalisation and limit on output length.

    Returns the model of the best epoch of any trial.
    """
    deadline = Deadline(seconds)
    best = math.inf
    config = tasks.parse(spec.trial_config({}))
    splits = tasks.prepare(config).splits
    processor = transformers.AutoProcessor.from_pretrained(config.model, language=config.language, task="transcribe")
    sets = {
        name: [
            {
                "input_features": processor(audio.read(clip), sampling_rate=audio.RATE).input_features[0],
                "labels": processor.tokenizer(f" {clip.text}").input_ids[1:],
            }
            for clip in split.clips
        ]
        for name, split in splits.items()
        if name != "test"
    }

    def new_model() -> Any:
        model = transformers.WhisperForConditionalGeneration.from_pretrained(config.model)
        model.generation_config.update(language=config.language, task="transcribe", forced_decoder_ids=None)
        return model

    def measure(output: Any) -> dict[str, float]:
        nonlocal best
        texts = processor.batch_decode([row[row >= 0] for row in output.predictions], skip_special_tokens=True)
        references = [scoring.normalize(text) for text in splits["dev"].references]
        wer = scoring.score(references, [scoring.normalize(text) for text in texts])["wer"]
        print(f"Dev WER {wer:.1f}, with {deadline.at - time.monotonic():.0f} s left", flush=True)
        if wer < best:
            best = wer
            trainer.model.save_pretrained(folder / "best")
        return {"wer": wer}

    def ranges(trial: optuna.Trial) -> dict[str, float]:
        names = {_THEIR_NAMES[key]: param for key, param in spec.space.items()}
        return {name: trial.suggest_float(name, *param.bounds, log=param.log) for name, param in names.items()}

    longest = max(int(split.lengths.max()) for split in splits.values())
    arguments = transformers.Seq2SeqTrainingArguments(
        str(folder / "trials"),
        num_train_epochs=config.max_epochs,
        warmup_steps=0.1,  # a float, or the search would cast each ratio to 0
        per_device_train_batch_size=config.batch_size,
        per_device_eval_batch_size=config.eval_batch_size,
        eval_strategy="epoch",
        save_strategy="no",
        use_cpu=True,
        bf16=precision.compute_type(config, torch.device("cpu")) == torch.bfloat16,
        predict_with_generate=True,
        generation_max_length=2 * longest + _PROMPT_TOKENS,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = transformers.Seq2SeqTrainer(
        args=arguments,
        model_init=new_model,
        data_collator=collate,
        train_dataset=sets["train"],
        eval_dataset=sets["dev"],
        compute_metrics=measure,
        callbacks=[deadline],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.hyperparameter_search(
        hp_space=ranges,
        compute_objective=lambda metrics: metrics["eval_wer"],
        n_trials=1000,
        timeout=deadline.at - time.monotonic(),
        backend="optuna",
        sampler=optuna.samplers.TPESampler(seed=spec.search.seed),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),  # by default it would spare the first five
    )
    return folder / "best"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run folder")
    parser.add_argument("--seconds", type=float, required=True, help="that `tuner run` took")
    args = parser.parse_args()
    spec = RunFolder.read(args.run).spec
    with tempfile.TemporaryDirectory() as scratch:
        theirs = search(spec, args.seconds, Path(scratch))
        for model in filter(Path.exists, [theirs, args.run / "best_checkpoint", args.run / "soup"]):
            for stop_loops in (True, False):
                config = tasks.parse(spec.trial_config({}) | {"stop_loops": stop_loops})
                name = "Seq2SeqTrainer" if model == theirs else model.name
                print(f"{name}, stop_loops: {stop_loops}: test WER {Scorer(config, model).test():.1f}", flush=True)


if __name__ == "__main__":
    main()
