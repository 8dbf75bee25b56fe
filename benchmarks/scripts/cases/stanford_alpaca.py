"""In the style of train.py in tatsu-lab/stanford_alpaca.

Started by torchrun, with every number in a flag. A subclass of TrainingArguments, a torch Dataset, and no dev set.
"""

import json
from dataclasses import dataclass, field

import torch
import transformers
from torch.nn.utils.rnn import pad_sequence


@dataclass
class ModelArguments:
    model_name_or_path: str | None = field(default=None)


@dataclass
class DataArguments:
    data_path: str | None = field(default=None)


@dataclass
class TrainingArguments(transformers.TrainingArguments):
    cache_dir: str | None = field(default=None)
    optim: str = field(default="adamw_torch")
    model_max_length: int = field(default=64)


class Instructions(torch.utils.data.Dataset):
    def __init__(self, path, tokenizer):
        self.input_ids = []
        self.labels = []
        with open(path) as lines:
            rows = [json.loads(line) for line in lines]
        for row in rows:
            prompt = tokenizer("Question: {instruction} {input} Answer:".format(**row)).input_ids
            answer = tokenizer(f"{row['output']} {tokenizer.eos_token}").input_ids
            self.input_ids.append(torch.tensor(prompt + answer))
            self.labels.append(torch.tensor([-100] * len(prompt) + answer))

    def __len__(self):
        return len(self.input_ids)

    def __getitem__(self, index):
        return {"input_ids": self.input_ids[index], "labels": self.labels[index]}


@dataclass
class Collator:
    pad_id: int

    def __call__(self, rows):
        ids = pad_sequence([row["input_ids"] for row in rows], batch_first=True, padding_value=self.pad_id)
        labels = pad_sequence([row["labels"] for row in rows], batch_first=True, padding_value=-100)
        return {"input_ids": ids, "labels": labels, "attention_mask": ids != self.pad_id}


def train():
    parser = transformers.HfArgumentParser((ModelArguments, DataArguments, TrainingArguments))
    model_args, data_args, training_args = parser.parse_args_into_dataclasses()
    name = model_args.model_name_or_path
    model = transformers.AutoModelForCausalLM.from_pretrained(name, cache_dir=training_args.cache_dir)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=training_args.model_max_length)
    data = {
        "train_dataset": Instructions(data_args.data_path, tokenizer),
        "eval_dataset": None,
        "data_collator": Collator(tokenizer.pad_token_id),
    }
    trainer = transformers.Trainer(model=model, processing_class=tokenizer, args=training_args, **data)
    trainer.train()
    trainer.save_state()
    trainer.save_model(output_dir=training_args.output_dir)


if __name__ == "__main__":
    train()
