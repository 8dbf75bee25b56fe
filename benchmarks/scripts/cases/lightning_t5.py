"""In the style of Suraj Patil's notebook t5_fine_tuning, brought up to Lightning 2.

The numbers are in a dict that is updated and becomes a Namespace. The module makes its own loaders, and steps a
schedule that Lightning is not told of. Accumulation, clipping, checkpoints by `val_loss`, and a logging callback.
"""

import argparse
import json
import os
import random

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, Dataset
from transformers import AutoTokenizer, T5ForConditionalGeneration, get_linear_schedule_with_warmup

random.seed(42)
torch.manual_seed(42)


class Reviews(Dataset):
    def __init__(self, tokenizer, folder, split, length):
        with open(os.path.join(folder, f"{split}.jsonl")) as lines:
            rows = [json.loads(line) for line in lines]
        texts = [row["text"] for row in rows]
        self.sources = tokenizer(texts, max_length=length, padding="max_length", return_tensors="pt")
        self.targets = tokenizer([("negative", "positive")[row["label"]] for row in rows], return_tensors="pt")

    def __len__(self):
        return len(self.targets.input_ids)

    def __getitem__(self, index):
        source = {key: values[index] for key, values in self.sources.items()}
        return {**source, "labels": self.targets.input_ids[index]}


class FineTuner(pl.LightningModule):
    def __init__(self, hparams):
        super().__init__()
        self.save_hyperparameters(hparams)
        self.model = T5ForConditionalGeneration.from_pretrained(hparams.model_name_or_path).train()
        self.tokenizer = AutoTokenizer.from_pretrained(hparams.model_name_or_path)

    def training_step(self, batch, batch_idx):
        loss = self.model(**batch).loss
        self.log("train_loss", loss)
        return {"loss": loss}

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.model(**batch).loss)

    def configure_optimizers(self):
        groups = [
            {"params": [p for p in self.parameters() if p.ndim > 1], "weight_decay": self.hparams.weight_decay},
            {"params": [p for p in self.parameters() if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.opt = torch.optim.AdamW(groups, lr=self.hparams.learning_rate, eps=self.hparams.adam_epsilon)
        return [self.opt]

    def optimizer_step(self, epoch, batch_idx, optimizer, optimizer_closure):
        optimizer.step(closure=optimizer_closure)
        optimizer.zero_grad()
        self.schedule.step()

    def reviews(self, split):
        return Reviews(self.tokenizer, self.hparams.data_dir, split, self.hparams.max_seq_length)

    def train_dataloader(self):
        loader = DataLoader(self.reviews("train"), self.hparams.train_batch_size, shuffle=True, drop_last=True)
        updates = len(loader) // self.hparams.gradient_accumulation_steps * self.hparams.num_train_epochs
        self.schedule = get_linear_schedule_with_warmup(self.opt, self.hparams.warmup_steps, updates)
        return loader

    def val_dataloader(self):
        return DataLoader(self.reviews("validation"), self.hparams.eval_batch_size)


class PrintMetrics(pl.Callback):
    def on_validation_end(self, trainer, module):
        for name, value in sorted(trainer.callback_metrics.items()):
            print(f"{name} = {value}")


args_dict = dict(  # noqa: C408
    data_dir="",
    output_dir="",
    model_name_or_path="models/t5",
    max_seq_length=12,
    learning_rate=2e-3,
    weight_decay=0.0,
    adam_epsilon=1e-8,
    warmup_steps=0,
    train_batch_size=8,
    eval_batch_size=8,
    num_train_epochs=5,
    gradient_accumulation_steps=2,
    max_grad_norm=1.0,
)
args_dict.update({"data_dir": "data/reviews", "output_dir": "t5_sentiment", "num_train_epochs": 2})
args = argparse.Namespace(**args_dict)

checkpoints = pl.callbacks.ModelCheckpoint(dirpath=args.output_dir, monitor="val_loss", mode="min", save_top_k=5)
train_params = {
    "accumulate_grad_batches": args.gradient_accumulation_steps,
    "max_epochs": args.num_train_epochs,
    "gradient_clip_val": args.max_grad_norm,
    "callbacks": [PrintMetrics(), checkpoints],
}
model = FineTuner(args)
pl.Trainer(**train_params).fit(model)
model.model.save_pretrained("t5_base_sentiment")
