"""Tokens a second of the built-in loop, against a bare torch loop on the same model and batches."""

import statistics
import time
from pathlib import Path

import torch

from tuner.space.load import load_space
from tuner.training import tasks
from tuner.training.batch import padded
from tuner.training.tasks.seq2seq.scratch.units import PAD
from tuner.training.trainer import Trainer


def main() -> None:
    spec = load_space(Path(__file__).parent.parent / "search_spaces/quickstart.yaml").spec
    config = tasks.parse(spec.trial_config({}))
    ours = Trainer(config)
    bare = Trainer(config)
    model = bare.model
    data = bare.data.splits["train"]
    plan = bare.plan
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0, fused=True)
    # LambdaLR takes a factor of the optimizer's own rate, which for AdamW is 1e-3 by default.
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: bare.schedule.rate(step) / 1e-3)
    ratios = []
    for epoch in range(plan.epochs):  # by turns, so that both meet the same machine
        updates = [plan.update(epoch * plan.per_epoch + step) for step in range(plan.per_epoch)]
        # The bare loop's batches are made beforehand, and that time is not counted.
        batches = [[padded([side[i] for i in rows], PAD) for side in (data.sources, data.targets)] for rows in updates]
        began = time.perf_counter()
        for source, target in batches:
            logits = model.logits(model.decode(target[:, :-1], model.encode(source))).flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(
                logits, target[:, 1:].flatten(), ignore_index=PAD, label_smoothing=0.1
            )
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(bare.parameters, config.grad_clip)
            optimizer.step()
            scheduler.step()
        middle = time.perf_counter()
        ours._train_epoch(None)
        bare_seconds = middle - began
        our_seconds = time.perf_counter() - middle
        ratios.append(bare_seconds / our_seconds)
    speed = data.tokens.sum() / (time.perf_counter() - middle)
    print(f"{speed:,.0f} tokens a second; {statistics.median(ratios):.3f} of the bare loop's (median of epochs)")


if __name__ == "__main__":
    main()
