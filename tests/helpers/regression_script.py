"""A Trainer script that overfits in a second. It reads its arguments from a file, and knows nothing of tuner."""

import sys

import torch
import transformers
import yaml


class Model(torch.nn.Module):
    def __init__(self, dropout):
        super().__init__()
        layers = [torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Dropout(dropout), torch.nn.Linear(64, 1)]
        self.net = torch.nn.Sequential(*layers)

    def forward(self, x, labels):
        return {"loss": (self.net(x).squeeze(-1) - labels).square().mean()}


def rows(seed, noise):
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(52, 8, generator=generator)
    targets = inputs[:, :3].sum(1) + noise * torch.randn(52, generator=generator)
    return [{"x": x, "labels": y} for x, y in zip(inputs, targets, strict=True)]


def train(config):
    """Returns the losses of the run's own evaluations by their steps, and that of the model with which it ends."""
    script = config.pop("script", {})
    torch.manual_seed(0)
    dev = {"news": rows(2, 0), "talks": rows(3, 0)} if script.get("two_dev_sets") else rows(2, 0)
    callbacks = [transformers.EarlyStoppingCallback(2)] if script.get("stops_early") else []
    arguments = transformers.TrainingArguments(**config)
    model = Model(script.get("dropout", 0))
    trainer = transformers.Trainer(model, arguments, train_dataset=rows(1, 2), eval_dataset=dev, callbacks=callbacks)
    trainer.train()
    key = "eval_news_loss" if script.get("two_dev_sets") else "eval_loss"
    own = {row["step"]: row[key] for row in trainer.state.log_history if key in row}
    return own, trainer.evaluate()[key]


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        train(yaml.safe_load(file))
