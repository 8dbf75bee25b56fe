"""A training function of your own: a small classifier, in plain torch."""

import math

import torch

import tuner
import tuner.torch


def train(config):
    torch.manual_seed(config["seed"])
    points = torch.randn(2560, 16)
    labels = (points @ torch.randn(16, 32)).relu().matmul(torch.randn(32, 4)).argmax(1)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    updates = math.ceil(config["examples"] / 64) * config["max_epochs"]
    # These two read learning_rate, schedule, warmup_steps and grad_clip from the config.
    scheduler = tuner.torch.build_scheduler(optimizer, config, total_steps=updates)

    for _ in range(config["max_epochs"]):
        for batch in torch.randperm(config["examples"]).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(points[batch]), labels[batch]).backward()
            tuner.torch.clip_gradients(model, config)
            optimizer.step()
            scheduler.step()
        loss = torch.nn.functional.cross_entropy(model(points[2048:]), labels[2048:]).item()
        # One report an epoch. The learning rate tells the search when this trial is still warming up.
        tuner.report(perplexity=math.exp(loss), learning_rate=scheduler.get_last_lr()[0])


if __name__ == "__main__":  # production: the same function, with the best config
    train(tuner.load_best("runs/own_function"))
