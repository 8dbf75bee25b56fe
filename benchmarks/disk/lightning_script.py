"""A Lightning script that knows nothing of tuner. It has the usual `ModelCheckpoint`, and saves again at the end."""

import argparse
from pathlib import Path
from typing import Any

import lightning
import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("--learning_rate", type=float)
parser.add_argument("--passes", type=int)
arguments = parser.parse_args()
tokenizer = transformers.AutoTokenizer.from_pretrained("model")


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained("model").train()

    def training_step(self, batch: torch.Tensor) -> Any:
        return self.model(batch, labels=batch).loss

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), arguments.learning_rate)


def loader_of(file: str) -> Any:
    lines = Path(file).read_text().splitlines()
    rows = tokenizer(lines, max_length=16, truncation=True, return_tensors="pt")["input_ids"]
    return torch.utils.data.DataLoader(rows, batch_size=4)


lightning.seed_everything(0)
trainer = lightning.Trainer(max_epochs=arguments.passes, logger=False, devices=1)
trainer.fit(Module(), loader_of("train.txt"), loader_of("dev.txt"))
trainer.save_checkpoint("final.ckpt")
