"""In the style of the autoencoder in Lightning's README, which sets no length: this one has three epochs.

The rate is written in the optimizer's call. No seed, no schedule, batches of one, and a random split whose second
loader is never read, as the module has no validation step.
"""

import lightning as L
import torch
from torch import nn
from torch.utils import data


class AutoEncoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 3))
        self.decoder = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 192))

    def forward(self, pixels):
        return self.encoder(pixels)

    def training_step(self, batch, batch_idx):
        pixels = batch[0].flatten(1)
        loss = nn.functional.mse_loss(self.decoder(self(pixels)), pixels)
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


images, labels = torch.load("data/images-train.pt")
train, val = data.random_split(data.TensorDataset(images[:240], labels[:240]), [220, 20])
trainer = L.Trainer(max_epochs=3)
trainer.fit(AutoEncoder(), data.DataLoader(train), data.DataLoader(val))
