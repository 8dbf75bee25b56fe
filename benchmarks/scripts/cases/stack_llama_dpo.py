"""In the style of dpo_llama2.py, of TRL's StackLLaMA 2 project.

The numbers are the field defaults of its own dataclass, copied into DPOConfig. Seeds itself, trains an adapter with no
reference model for a number of steps, reports to W&B, and saves twice.
"""

import os
from dataclasses import dataclass, field

import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, HfArgumentParser, set_seed
from trl import DPOConfig, DPOTrainer


@dataclass
class ScriptArguments:
    model_name_or_path: str = field(default="models/llama", metadata={"help": "the model after SFT"})
    beta: float = field(default=0.1, metadata={"help": "how near to stay to the reference"})
    learning_rate: float = field(default=2e-3, metadata={"help": "the peak rate"})
    lr_scheduler_type: str = field(default="cosine")
    warmup_steps: int = field(default=10)
    weight_decay: float = field(default=0.05)  # as in the original, nothing reads it
    per_device_train_batch_size: int = field(default=4)
    per_device_eval_batch_size: int = field(default=16)
    gradient_accumulation_steps: int = field(default=1)
    lora_alpha: float = field(default=16)
    lora_r: int = field(default=8)
    max_length: int = field(default=64)
    max_steps: int = field(default=100)
    logging_steps: int = field(default=10)
    save_steps: int = field(default=20)
    eval_steps: int = field(default=20)
    output_dir: str = field(default="./results")
    report_to: str = field(default="wandb")
    seed: int = field(default=0)


def load_pairs(split):
    def as_pair(row):
        prompt = f"Question: {row['question']} Answer: "
        return {"prompt": prompt, "chosen": row["better"], "rejected": row["worse"]}

    rows = load_dataset("data/preferences", split=split)
    return rows.map(as_pair, remove_columns=rows.column_names)


if __name__ == "__main__":
    script_args = HfArgumentParser(ScriptArguments).parse_args_into_dataclasses()[0]
    set_seed(script_args.seed)
    model = AutoModelForCausalLM.from_pretrained(script_args.model_name_or_path)
    tokenizer = AutoTokenizer.from_pretrained(script_args.model_name_or_path)
    tokenizer.pad_token = tokenizer.eos_token

    training_args = DPOConfig(
        beta=script_args.beta,
        max_length=script_args.max_length,
        per_device_train_batch_size=script_args.per_device_train_batch_size,
        per_device_eval_batch_size=script_args.per_device_eval_batch_size,
        max_steps=script_args.max_steps,
        logging_steps=script_args.logging_steps,
        save_steps=script_args.save_steps,
        gradient_accumulation_steps=script_args.gradient_accumulation_steps,
        learning_rate=script_args.learning_rate,
        eval_strategy="steps",
        eval_steps=script_args.eval_steps,
        output_dir=script_args.output_dir,
        report_to=script_args.report_to,
        lr_scheduler_type=script_args.lr_scheduler_type,
        warmup_steps=script_args.warmup_steps,
        bf16=torch.cuda.is_available(),
        remove_unused_columns=False,
        run_name="dpo-counting",
        seed=script_args.seed,
    )
    dpo_trainer = DPOTrainer(
        model,
        ref_model=None,
        args=training_args,
        train_dataset=load_pairs("train"),
        eval_dataset=load_pairs("test"),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=script_args.lora_r, lora_alpha=script_args.lora_alpha, task_type="CAUSAL_LM"),
    )
    dpo_trainer.train()
    dpo_trainer.save_model(script_args.output_dir)
    dpo_trainer.model.save_pretrained(os.path.join(script_args.output_dir, "final_checkpoint"))
