"""In the style of Lightning's tutorial that fine-tunes transformers on GLUE, for one of its tasks.

Imports pytorch_lightning. The numbers are the module's defaults, read from `hparams`. Two groups of parameters,
a linear schedule by steps, a datamodule that does not shuffle, and metrics logged at the end of validation.
"""

import torch
from datasets import load_dataset
from pytorch_lightning import LightningDataModule, LightningModule, Trainer, seed_everything
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup


class Reviews(LightningDataModule):
    def __init__(self, model_name, max_seq_length=12, train_batch_size=16, eval_batch_size=32):
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(model_name)
        self.max_seq_length = max_seq_length
        self.train_batch_size = train_batch_size
        self.eval_batch_size = eval_batch_size

    def encode(self, batch):
        encoded = self.tokenizer(batch["text"], max_length=self.max_seq_length, padding="max_length", truncation=True)
        return {**encoded, "labels": batch["label"]}

    def setup(self, stage):
        self.splits = load_dataset("data/reviews").map(self.encode, batched=True, remove_columns=["text", "label"])
        self.splits.set_format("torch")

    def train_dataloader(self):
        return DataLoader(self.splits["train"], batch_size=self.train_batch_size)

    def val_dataloader(self):
        return DataLoader(self.splits["validation"], batch_size=self.eval_batch_size)


class Classifier(LightningModule):
    def __init__(
        self,
        model_name: str,
        num_labels: int,
        learning_rate: float = 1e-3,
        adam_epsilon: float = 1e-8,
        warmup_steps: int = 0,
        weight_decay: float = 0.0,
    ):
        super().__init__()
        self.save_hyperparameters()
        self.model = AutoModelForSequenceClassification.from_pretrained(model_name, num_labels=num_labels)
        self.seen = []

    def training_step(self, batch, batch_idx):
        return self.model(**batch).loss

    def validation_step(self, batch, batch_idx):
        output = self.model(**batch)
        self.seen.append((output.loss, output.logits.argmax(1) == batch["labels"]))

    def on_validation_epoch_end(self):
        losses, hits = zip(*self.seen, strict=True)
        self.log("val_loss", torch.stack(losses).mean(), prog_bar=True)
        self.log_dict({"accuracy": torch.cat(hits).float().mean()}, prog_bar=True)
        self.seen.clear()

    def configure_optimizers(self):
        decayed = {"params": [], "weight_decay": self.hparams.weight_decay}
        spared = {"params": [], "weight_decay": 0.0}
        for name, weights in self.model.named_parameters():
            group = spared if name.endswith(("bias", "LayerNorm.weight")) else decayed
            group["params"].append(weights)
        optimizer = torch.optim.AdamW([decayed, spared], lr=self.hparams.learning_rate, eps=self.hparams.adam_epsilon)
        schedule = get_linear_schedule_with_warmup(
            optimizer,
            num_warmup_steps=self.hparams.warmup_steps,
            num_training_steps=self.trainer.estimated_stepping_batches,
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step", "frequency": 1}]


seed_everything(42)
reviews = Reviews("models/bert")
reviews.setup("fit")
model = Classifier("models/bert", num_labels=2)
trainer = Trainer(max_epochs=3, accelerator="auto", devices=1)
trainer.fit(model, datamodule=reviews)
