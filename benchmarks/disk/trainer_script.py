"""A script on the Trainer that knows nothing of tuner. It saves a checkpoint after each pass, and a final model."""

from pathlib import Path

import transformers

(arguments,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()  # type: ignore[arg-type]
tokenizer = transformers.AutoTokenizer.from_pretrained("model")


def rows_of(file: str) -> list[dict[str, list[int]]]:
    lines = tokenizer(Path(file).read_text().splitlines(), max_length=16, truncation=True)["input_ids"]
    return [{"input_ids": line, "labels": line} for line in lines]


trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained("model"),
    arguments,
    train_dataset=rows_of("train.txt"),
    eval_dataset=rows_of("dev.txt"),
    data_collator=transformers.default_data_collator,
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model("final")
