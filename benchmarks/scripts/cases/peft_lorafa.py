"""In the style of lorafa_finetuning.py among the examples of PEFT.

Hands the Trainer an optimizer of its own. `--lr` goes through a function to both that and the arguments.
Has a dev set, and never evaluates on it.
"""

import argparse

from datasets import load_dataset
from peft import LoraConfig, get_peft_model
from peft.optimizers import create_lorafa_optimizer
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)


def train_model(model_path, data_path, output_dir, batch_size, num_epochs, lr, lora_rank, lora_alpha, lorafa):
    tokenizer = AutoTokenizer.from_pretrained(model_path)
    adapter = LoraConfig(r=lora_rank, lora_alpha=lora_alpha, target_modules="all-linear", lora_dropout=0.05)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(model_path), adapter)

    def encode(batch):
        encoded = tokenizer(batch["text"], padding="max_length", truncation=True, max_length=16)
        return {**encoded, "labels": encoded.input_ids}

    rows = load_dataset(data_path)["train"].map(encode, batched=True, remove_columns=["text"])
    halves = rows.train_test_split(test_size=0.1, shuffle=True, seed=42)
    training_args = TrainingArguments(
        output_dir=output_dir,
        num_train_epochs=num_epochs,
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=batch_size,
        warmup_steps=10,
        weight_decay=0.01,
        logging_steps=10,
        save_steps=100,
        save_total_limit=2,
        learning_rate=lr,
    )
    optimizer = create_lorafa_optimizer(model=model, lr=lr) if lorafa else None
    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=halves["train"],
        eval_dataset=halves["test"],
        data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
        optimizers=(optimizer, None),
    )
    trainer.train()
    model.save_pretrained(output_dir)
    tokenizer.save_pretrained(output_dir)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fine-tune with LoRA, or with LoRA-FA.")
    parser.add_argument("--model_path", type=str, default="models/llama")
    parser.add_argument("--data_path", type=str, default="data/texts")
    parser.add_argument("--output_dir", type=str, default="lorafa")
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--num_epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=3e-3, help="The learning rate")
    parser.add_argument("--lora_rank", type=int, default=8)
    parser.add_argument("--lora_alpha", type=int, default=16)
    parser.add_argument("--lorafa", action="store_true")
    args = parser.parse_args()
    train_model(
        model_path=args.model_path,
        data_path=args.data_path,
        output_dir=args.output_dir,
        batch_size=args.batch_size,
        num_epochs=args.num_epochs,
        lr=args.lr,
        lora_rank=args.lora_rank,
        lora_alpha=args.lora_alpha,
        lorafa=args.lorafa,
    )
