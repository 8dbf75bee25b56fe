"""What a user would write instead: Seq2SeqTrainer.hyperparameter_search, with Optuna and its median pruner.

Run as a module on a space file, it prints a line of JSON for each evaluation.
"""

import json
import sys
import tempfile
import time
from typing import Any

import optuna
import torch
import transformers

from tuner.space.load import load_space
from tuner.space.spec import Spec
from tuner.training import scoring, tasks
from tuner.training.tasks.asr import audio

_THEIR_NAMES = {"learning_rate": "learning_rate", "warmup_ratio": "warmup_steps", "grad_clip": "max_grad_norm"}
_PROMPT_TOKENS = 4


def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    labels = [torch.tensor(row["labels"]) for row in rows]
    return {
        "input_features": torch.stack([torch.from_numpy(row["input_features"]) for row in rows]),
        "labels": torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100),
    }


def search(spec: Spec, folder: str) -> None:
    """The usual recipe, with features made once beforehand, and our normalisation and limit on output length."""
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
    }

    def new_model() -> Any:
        model = transformers.WhisperForConditionalGeneration.from_pretrained(config.model)
        model.generation_config.update(language=config.language, task="transcribe", forced_decoder_ids=None)
        return model

    def measure(output: Any) -> dict[str, float]:
        texts = processor.batch_decode([row[row >= 0] for row in output.predictions], skip_special_tokens=True)
        references = [scoring.normalize(text) for text in splits["dev"].references]
        wer = scoring.score(references, [scoring.normalize(text) for text in texts])["wer"]
        print(json.dumps({"time": time.time(), "wer": wer}), flush=True)
        return {"wer": wer}

    def ranges(trial: optuna.Trial) -> dict[str, float]:
        names = {_THEIR_NAMES[key]: param for key, param in spec.space.items()}
        return {name: trial.suggest_float(name, *param.bounds, log=param.log) for name, param in names.items()}

    longest = max(int(split.tokens.max()) for split in splits.values())
    arguments = transformers.Seq2SeqTrainingArguments(
        folder,
        num_train_epochs=config.max_epochs,
        warmup_steps=0.1,  # a float, or the search would cast each ratio to 0
        per_device_train_batch_size=config.batch_size,
        per_device_eval_batch_size=config.eval_batch_size,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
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
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.hyperparameter_search(
        hp_space=ranges,
        compute_objective=lambda metrics: metrics["eval_wer"],
        n_trials=spec.search.trials,
        backend="optuna",
        sampler=optuna.samplers.TPESampler(seed=spec.search.seed),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),  # by default it would spare the first five
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        search(load_space(sys.argv[1]).spec, scratch)
