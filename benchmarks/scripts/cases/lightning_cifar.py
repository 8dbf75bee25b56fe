"""In the style of Lightning's CIFAR10 baseline tutorial, without its second part on weight averaging.

SGD under OneCycle, whose written peak replaces the module's `lr`. A datamodule with a seeded random split and workers,
a CSV logger and a rate monitor. Afterwards it tests, and reads the logger's file.
"""

import lightning as L
import pandas as pd
import torch
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchmetrics.functional import accuracy

L.seed_everything(7)
BATCH_SIZE = 64 if torch.cuda.is_available() else 16
NUM_WORKERS = 1


class Images(L.LightningDataModule):
    def setup(self, stage):
        whole = TensorDataset(*torch.load("data/images-train.pt"))
        self.train, self.val = random_split(whole, [0.8, 0.2], generator=torch.Generator().manual_seed(42))
        self.test = TensorDataset(*torch.load("data/images-test.pt"))

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=BATCH_SIZE, shuffle=True, num_workers=NUM_WORKERS)

    def val_dataloader(self):
        return DataLoader(self.val, batch_size=BATCH_SIZE, num_workers=NUM_WORKERS)

    def test_dataloader(self):
        return DataLoader(self.test, batch_size=BATCH_SIZE, num_workers=NUM_WORKERS)


class ConvNet(L.LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 10)
        )

    def training_step(self, batch, batch_idx):
        images, labels = batch
        loss = nn.functional.cross_entropy(self.layers(images), labels)
        self.log("train_loss", loss)
        return loss

    def score(self, batch, stage):
        images, labels = batch
        logits = self.layers(images)
        self.log(f"{stage}_loss", nn.functional.cross_entropy(logits, labels), prog_bar=True)
        self.log(f"{stage}_acc", accuracy(logits, labels, task="multiclass", num_classes=10), prog_bar=True)

    def validation_step(self, batch, batch_idx):
        self.score(batch, "val")

    def test_step(self, batch, batch_idx):
        self.score(batch, "test")

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.9, weight_decay=5e-4)
        cycle = OneCycleLR(optimizer, 0.1, epochs=self.trainer.max_epochs, steps_per_epoch=720 // BATCH_SIZE)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}


model = ConvNet(lr=0.05)
images = Images()
trainer = L.Trainer(
    max_epochs=4,
    accelerator="auto",
    devices=1,
    logger=CSVLogger(save_dir="logs/"),
    callbacks=[LearningRateMonitor(logging_interval="step")],
)
trainer.fit(model, images)
trainer.test(model, datamodule=images)
print(pd.read_csv(f"{trainer.logger.log_dir}/metrics.csv").set_index("epoch").tail())
