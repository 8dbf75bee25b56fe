"""An ordinary Lightning training, under either of the package's names."""

import torch


def fit(package, ckpt_path=None, **options):
    """Returns each validation's loss, without the sanity check's."""
    truth = []

    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            return (self.layer(batch) - batch.sum(1, keepdim=True)).square().mean()

        def validation_step(self, batch, index):
            self.log("val_loss", self.training_step(batch, index), prog_bar=True)

        def on_validation_end(self):
            if not self.trainer.sanity_checking:
                truth.append(self.trainer.callback_metrics["val_loss"].item())

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.1)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    torch.manual_seed(0)
    train, dev = (torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=8) for _ in range(2))
    options = {"logger": False, "enable_checkpointing": False} | options
    trainer = package.Trainer(max_epochs=3, accelerator="cpu", **options)
    trainer.fit(Model(), train, dev, ckpt_path=ckpt_path)
    return truth
