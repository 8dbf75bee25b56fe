"""In the style of finetune.py in tloen/alpaca-lora.

The numbers are a function's defaults, and the accumulation is computed. The split is seeded, but the adapter and the
shuffle of both halves are not. Evaluates and saves by steps, and loads the best model. A few lines stand in for Fire.
"""

import os
import sys

import transformers
from datasets import load_dataset
from peft import LoraConfig, get_peft_model


def train(
    base_model: str = "",
    data_path: str = "data/instructions/train.jsonl",
    output_dir: str = "./lora-alpaca",
    batch_size: int = 8,
    micro_batch_size: int = 4,
    num_epochs: int = 3,
    learning_rate: float = 3e-3,
    cutoff_len: int = 32,
    val_set_size: int = 48,
    lora_r: int = 8,
    lora_alpha: int = 16,
    lora_dropout: float = 0.05,
    wandb_project: str = "",
    resume_from_checkpoint: str | None = None,
):
    assert base_model, "Name a model with --base_model."
    print(f"batch_size: {batch_size}\nnum_epochs: {num_epochs}\nlearning_rate: {learning_rate}\nlora_r: {lora_r}")
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    accumulation = batch_size // micro_batch_size // world_size
    if wandb_project:
        os.environ["WANDB_PROJECT"] = wandb_project

    tokenizer = transformers.AutoTokenizer.from_pretrained(base_model, padding_side="left")
    adapter = LoraConfig(
        r=lora_r,
        lora_alpha=lora_alpha,
        target_modules=["q_proj", "v_proj"],
        lora_dropout=lora_dropout,
        task_type="CAUSAL_LM",
    )
    model = get_peft_model(transformers.LlamaForCausalLM.from_pretrained(base_model), adapter)
    model.print_trainable_parameters()

    def encode(row):
        text = "Question: {instruction} {input} Answer: {output} ".format(**row) + tokenizer.eos_token
        encoded = tokenizer(text, truncation=True, max_length=cutoff_len)
        return {**encoded, "labels": list(encoded.input_ids)}

    rows = load_dataset("json", data_files=data_path)["train"]
    has_dev = val_set_size > 0
    dev_rows = None
    if has_dev:
        halves = rows.train_test_split(test_size=val_set_size, shuffle=True, seed=42)
        rows = halves["train"]
        dev_rows = halves["test"].shuffle().map(encode)

    trainer = transformers.Trainer(
        model=model,
        train_dataset=rows.shuffle().map(encode),
        eval_dataset=dev_rows,
        args=transformers.TrainingArguments(
            per_device_train_batch_size=micro_batch_size,
            gradient_accumulation_steps=accumulation,
            warmup_steps=15,
            num_train_epochs=num_epochs,
            learning_rate=learning_rate,
            logging_steps=10,
            optim="adamw_torch",
            eval_strategy="steps" if has_dev else "no",
            save_strategy="steps",
            eval_steps=30 if has_dev else None,
            save_steps=30,
            output_dir=output_dir,
            save_total_limit=3,
            load_best_model_at_end=has_dev,
            ddp_find_unused_parameters=False if world_size > 1 else None,
            report_to="wandb" if "WANDB_PROJECT" in os.environ else "none",
        ),
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=8),
    )
    model.config.use_cache = False
    trainer.train(resume_from_checkpoint=resume_from_checkpoint)
    model.save_pretrained(output_dir)


if __name__ == "__main__":
    given = {flag.removeprefix("--"): value for flag, value in zip(sys.argv[1::2], sys.argv[2::2], strict=True)}
    numbers = {name: kind for name, kind in train.__annotations__.items() if kind in (int, float)}
    train(**{name: numbers.get(name, str)(value) for name, value in given.items()})
