"""Tokens a second of the built-in loop, against a bare torch loop and the Hugging Face Trainer.

Each pair trains the same model on the same batches, an epoch at a time by turns, so that both meet the same machine.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.cpu import material
from tuner.space.load import load_space
from tuner.training import ranks, tasks
from tuner.training.batch import padded
from tuner.training.tasks.seq2seq.scratch.units import PAD
from tuner.training.trainer import Trainer

_EPOCHS = 7


def clock() -> float:
    """Return the time once the GPU has caught up. Without one, return CPU time, which other programs do not add to."""
    if not torch.cuda.is_available():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def against_a_bare_loop() -> None:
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
    for epoch in range(plan.epochs):
        updates = [plan.update(epoch * plan.per_epoch + step) for step in range(plan.per_epoch)]
        # The bare loop's batches are made beforehand, and that time is not counted.
        batches = [[padded([side[i] for i in rows], PAD) for side in (data.sources, data.targets)] for rows in updates]
        began = clock()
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
        middle = clock()
        ours._train_epoch(None)
        bare_seconds = middle - began
        our_seconds = clock() - middle
        ratios.append(bare_seconds / our_seconds)
    speed = data.tokens.sum() / (clock() - middle)
    print(f"{speed:,.0f} tokens a second; {statistics.median(ratios):.3f} of the bare loop's (median of epochs)")


class ByTurns(transformers.TrainerCallback):
    """Times each epoch of the Trainer, and then the same epoch of the built-in loop."""

    def __init__(self, ours: Trainer) -> None:
        self.ours = ours
        self.their_seconds: list[float] = []
        self.our_seconds: list[float] = []
        self._began = 0.0

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._began = clock()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        middle = clock()
        self.ours._train_epoch(None)
        self.their_seconds.append(middle - self._began)
        self.our_seconds.append(clock() - middle)


class PlannedTrainer(transformers.Trainer):
    """The Trainer as it comes, but for the order of its rows."""

    plan: Any

    def _get_train_sampler(self, *_: Any) -> Any:
        return PlannedOrder(self.plan)


class PlannedOrder(torch.utils.data.Sampler):
    def __init__(self, plan: Any) -> None:
        self._plan = plan
        self._step = 0

    def __len__(self) -> int:
        return len(self._plan.lengths)

    def __iter__(self) -> Any:
        steps = range(self._step, self._step + self._plan.per_epoch)
        self._step = steps.stop
        return iter([int(row) for step in steps for row in self._plan.update(step)])


def against_the_trainer(folder: Path, model: str | None, updates: int) -> None:
    """Both have the Trainer's default optimizer, schedule and clipping. On a GPU, both have bf16 and TF32."""
    if model is None:
        model = str(folder / "model")
        material.write_model(Path(model))
    text = folder / "text.jsonl"
    rows = updates * material.BATCH_SIZE
    material.write_text(text, 2 * rows)
    has_gpu = ranks.device().type == "cuda"
    has_bf16 = has_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    arguments = transformers.TrainingArguments(
        folder / "out", num_train_epochs=_EPOCHS, bf16=has_bf16, use_cpu=not has_gpu, save_strategy="no"
    )
    config = {
        "task": "lm",
        "model": model,
        "data": {"train": str(text), "dev": str(text), "train_limit": rows, "block_size": material.BLOCK_SIZE},
        "max_epochs": _EPOCHS,
        "batch_size": arguments.train_batch_size,
        "learning_rate": arguments.learning_rate,
        "schedule": "linear",
        "warmup_steps": 0,
        "precision": "bf16" if has_bf16 else "fp32",
    }
    ours = Trainer(tasks.parse(config))
    train = ours.data.splits["train"]
    # The Trainer's rows are made beforehand, and that time is not counted.
    blocks = [train.blocks[row].tolist() for row in range(len(train.lengths))]
    turns = ByTurns(ours)
    theirs = PlannedTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32),
        arguments,
        train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
        callbacks=[turns],
    )
    theirs.plan = ours.plan
    theirs.train()
    if theirs.state.global_step != ours.step:
        raise RuntimeError(f"The Trainer made {theirs.state.global_step} updates, and the built-in loop {ours.step}")

    our_speed, their_speed = (
        train.tokens.sum() / statistics.median(seconds) for seconds in (turns.our_seconds, turns.their_seconds)
    )
    ratios = [theirs / own for theirs, own in zip(turns.their_seconds, turns.our_seconds, strict=True)]
    print(
        f"On {ours.device}, {our_speed:,.0f} tokens a second, and the Trainer {their_speed:,.0f}: "
        f"{statistics.median(ratios):.3f} times (median of epochs; {min(ratios):.3f} to {max(ratios):.3f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", choices=["bare", "trainer"], help="both by default")
    parser.add_argument("--model", help="a causal language model to train against the Trainer; else a small random one")
    parser.add_argument("--updates", type=int, default=40, help="in an epoch against the Trainer")
    arguments = parser.parse_args()
    if arguments.against != "trainer":
        against_a_bare_loop()
    if arguments.against != "bare":
        with tempfile.TemporaryDirectory() as folder:
            against_the_trainer(Path(folder), arguments.model, arguments.updates)


if __name__ == "__main__":
    main()
