"""In the style of finetune/finetune.py in bigcode-project/starcoder.

The numbers are argparse defaults. Streams its data into an endless IterableDataset, with the stream's head as dev set.
Seeds itself, makes its output folder first, reports to W&B, and has callbacks that save and load the best adapter.
"""

import argparse
import os

import torch
from datasets import load_dataset
from peft import LoraConfig, get_peft_model, load_peft_weights, set_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainerCallback, TrainingArguments, set_seed


class SaveAdapter(TrainerCallback):
    def on_save(self, args, state, control, model, **kwargs):
        model.save_pretrained(os.path.join(args.output_dir, f"checkpoint-{state.global_step}"))


class LoadBestAdapter(TrainerCallback):
    def on_train_end(self, args, state, control, model, **kwargs):
        print(f"The best adapter is in {state.best_model_checkpoint}, with {state.best_metric}.")
        set_peft_model_state_dict(model, load_peft_weights(state.best_model_checkpoint))


class Packed(torch.utils.data.IterableDataset):
    def __init__(self, tokenizer, rows, length, endless):
        self.tokenizer = tokenizer
        self.rows = rows
        self.length = length
        self.endless = endless

    def __iter__(self):
        pending = []
        while True:
            for row in self.rows:
                pending += self.tokenizer("Question: {question} Answer: {answer}".format(**row)).input_ids
                pending.append(self.tokenizer.eos_token_id)
                if len(pending) >= self.length:
                    ids, pending = torch.tensor(pending[: self.length]), pending[self.length :]
                    yield {"input_ids": ids, "labels": ids}
            if not self.endless:
                return


def parse_arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model_path", type=str, required=True)
    parser.add_argument("--dataset_name", type=str, required=True)
    parser.add_argument("--split", type=str)
    parser.add_argument("--streaming", action="store_true")
    parser.add_argument("--size_valid_set", type=int, default=48)
    parser.add_argument("--shuffle_buffer", type=int, default=100)
    parser.add_argument("--seq_length", type=int, default=32)
    parser.add_argument("--max_steps", type=int, default=100)
    parser.add_argument("--batch_size", type=int, default=2)
    parser.add_argument("--gradient_accumulation_steps", type=int, default=2)
    parser.add_argument("--lora_r", type=int, default=16)
    parser.add_argument("--lora_alpha", type=int, default=32)
    parser.add_argument("--learning_rate", type=float, default=3e-3)
    parser.add_argument("--lr_scheduler_type", type=str, default="cosine")
    parser.add_argument("--num_warmup_steps", type=int, default=10)
    parser.add_argument("--weight_decay", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output_dir", type=str, default="./checkpoints")
    parser.add_argument("--log_freq", type=int, default=10)
    parser.add_argument("--eval_freq", type=int, default=10)
    parser.add_argument("--save_freq", type=int, default=50)
    return parser.parse_args()


def load_rows(args):
    rows = load_dataset(args.dataset_name, split=args.split, streaming=args.streaming)
    if not args.streaming:
        return rows["train"], rows["test"]
    rest = rows.skip(args.size_valid_set).shuffle(buffer_size=args.shuffle_buffer, seed=args.seed)
    return rest, rows.take(args.size_valid_set)


def main(args):
    tokenizer = AutoTokenizer.from_pretrained(args.model_path)
    train_rows, valid_rows = load_rows(args)
    adapter = LoraConfig(
        r=args.lora_r, lora_alpha=args.lora_alpha, task_type="CAUSAL_LM", target_modules=["v_proj", "down_proj"]
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(args.model_path), adapter)
    training_args = TrainingArguments(
        output_dir=args.output_dir,
        dataloader_drop_last=True,
        eval_strategy="steps",
        save_strategy="steps",
        load_best_model_at_end=True,
        max_steps=args.max_steps,
        eval_steps=args.eval_freq,
        save_steps=args.save_freq,
        logging_steps=args.log_freq,
        per_device_train_batch_size=args.batch_size,
        per_device_eval_batch_size=args.batch_size,
        learning_rate=args.learning_rate,
        lr_scheduler_type=args.lr_scheduler_type,
        warmup_steps=args.num_warmup_steps,
        gradient_accumulation_steps=args.gradient_accumulation_steps,
        weight_decay=args.weight_decay,
        run_name="counting-finetuned",
        report_to="wandb",
    )
    Trainer(
        model=model,
        args=training_args,
        train_dataset=Packed(tokenizer, train_rows, args.seq_length, endless=True),
        eval_dataset=Packed(tokenizer, valid_rows, args.seq_length, endless=False),
        callbacks=[SaveAdapter, LoadBestAdapter],
    ).train()
    model.save_pretrained(os.path.join(args.output_dir, "final_checkpoint"))


if __name__ == "__main__":
    args = parse_arguments()
    set_seed(args.seed)
    os.makedirs(args.output_dir, exist_ok=True)
    main(args)
