"""The one training loop. Tasks plug into it, and it reports as a user's function would."""

import json
import math
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from tuner import session
from tuner.curves import perplexity
from tuner.training import ranks, tasks
from tuner.training.average import WeightAverage
from tuner.training.config import TrainConfig
from tuner.training.evaluate import autocast, evaluate
from tuner.training.optimizer import build_optimizer, clip
from tuner.training.plan import Indices, Plan
from tuner.training.schedule import RAW_PREFIX, watched_value

DIVERGED_AFTER = 10  # updates in a row whose loss is not finite
STATE_FILE = "tuner_state.json"
_OPTIMIZER_FILE = "tuner_optimizer.safetensors"
_RAW_WEIGHTS_FILE = "tuner_raw_weights.safetensors"


class Meter:
    """Sums over some updates."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()

    def add(self, update: dict[str, float]) -> None:
        self.sums.update(update)

    def read(self, has_perplexity: bool) -> dict[str, float]:
        sums = self.sums
        # A mean over nothing is NaN.
        tokens = sums["tokens"] or math.nan
        updates = sums["made"] or math.nan
        figures = {"train_loss": sums["true"] / tokens}
        if has_perplexity:
            figures["train_perplexity"] = perplexity(sums["true"] / tokens)
            figures["train_perplexity_smoothed"] = perplexity(sums["smoothed"] / tokens)
        return figures | {
            "grad_norm": sums["norm"] / updates,
            "clipped_share": sums["clipped"] / updates,
            "skipped_updates": sums["skipped"],
            "tokens_per_second": sums["tokens"] / sums["seconds"],
        }


class Trainer:
    def __init__(self, config: TrainConfig) -> None:
        if config.threads:
            torch.set_num_threads(config.threads)
        self.config = config
        self.data = tasks.prepare(config)
        self.plan = Plan(config, self.data.splits["train"].lengths)
        _seed(config.seed)  # the same on every rank, so all start from the same weights
        self.task = tasks.build(config, self.data)
        self.model = self.task.model.to(ranks.device())
        self.schedule = config.build_schedule(self.plan.total, self.data.width)
        self.optimizer = build_optimizer(self.model, config)
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        self.scaler = torch.amp.GradScaler(ranks.device().type, enabled=config.precision == "fp16")
        self.average = WeightAverage(self.model, enabled=config.average_weights)
        self.step = 0
        self.bad_streak = 0
        self.reports: list[dict[str, float]] = []

    def fit(
        self,
        on_log: Callable[[dict[str, float]], None] | None = None,
        say: Callable[[str], None] = print,
        scratch: Path | None = None,
    ) -> None:
        """Train to the end, from the last checkpoint if there is one, and report each validation."""
        if folder := session.last_checkpoint():
            self.restore(folder)
        while not self.is_done():
            figures = self._train_epoch(on_log)
            scores, hypotheses = self._validate()
            # Export needs these to rebuild the schedule.
            figures |= {"step": self.step, "total_steps": self.plan.total}
            if self.schedule.name == "noam":
                figures["width"] = self.data.width
            self.reports.append(scores | figures)
            if ranks.rank() > 0:
                session.report(**self.reports[-1], checkpoint=None)
                continue
            shown = hypotheses[: self.config.log_samples]
            for reference, hypothesis in zip(self.data.splits["dev"].references, shown, strict=False):
                say(f"  reference:  {reference}\n  hypothesis: {hypothesis}")
            with tempfile.TemporaryDirectory(prefix=".saving-", dir=scratch or tasks.scratch_folder()) as draft:
                self.save(Path(draft))
                session.report(**self.reports[-1], checkpoint=draft)

    def _validate(self) -> tuple[dict[str, float], list[str]]:
        config = self.config
        ranks.share_buffers(self.model)
        with self.average.applied():
            ranks.share_buffers(self.model)  # and so their averages
            scores, hypotheses = evaluate(self.task, self.data, "dev", config)
        if config.average_weights and self.schedule.name == "plateau":
            raw_scores, _ = evaluate(self.task, self.data, "dev", config)
            scores[RAW_PREFIX + config.metric] = raw_scores[config.metric]
        if self.bad_streak >= DIVERGED_AFTER or math.isnan(scores["loss"]):
            scores[config.metric] = math.nan
        return scores, hypotheses

    def is_done(self) -> bool:
        if not self.reports:
            return False
        config = self.config
        at_floor = self.step > self.schedule.warmup and self.schedule.rate(self.step, self._decays()) <= config.min_lr
        diverged = not math.isfinite(self.reports[-1][config.metric])
        return self.step >= self.plan.total or diverged or (config.stop_at_min_lr and at_floor)

    def _decays(self) -> int:
        goal = self.config.goal
        validations = [(int(report["step"]), goal.cost(watched_value(report, goal.metric))) for report in self.reports]
        return self.schedule.decays(validations)

    def _train_epoch(self, on_log: Callable[[dict[str, float]], None] | None) -> dict[str, float]:
        _seed(self.config.seed, self.step, ranks.rank())  # so a checkpoint needs no random state
        self.model.train()
        epoch = Meter()
        recent = Meter()
        decays = self._decays()
        rate = 0.0
        end = min(self.step + self.plan.per_epoch, self.plan.total)
        while self.step < end and self.bad_streak < DIVERGED_AFTER:
            rate = self.schedule.rate(self.step, decays)
            sums = self.update(self.plan.update(self.step), rate)
            self.average.update()
            self.step += 1
            epoch.add(sums)
            if on_log:
                recent.add(sums)
                if self.step % self.config.log_every == 0:
                    on_log(recent.read(self.data.has_perplexity) | {"learning_rate": rate})
                    recent = Meter()
        return {"learning_rate": rate} | epoch.read(self.data.has_perplexity)

    def backward(self, examples: Indices) -> tuple[float, float, int]:
        """Leave the gradient of these examples, over all batches and ranks. Returns both loss sums and the tokens."""
        config = self.config
        tokens = int(self.data.splits["train"].tokens[examples].sum())
        divisor = {"tokens": tokens, "batch": len(examples), "none": 1}[config.normalize_loss]
        self.optimizer.zero_grad()
        smoothed = 0.0
        true = 0.0
        shard = examples[ranks.rank() :: ranks.count()]
        for batch in np.array_split(shard, config.accumulate):
            if len(batch):
                with autocast(config):
                    loss = self.task.loss("train", batch, config.label_smoothing)
                self.scaler.scale(loss.smoothed / divisor).backward()
                smoothed += loss.smoothed.item()
                true += loss.true.item()
        ranks.sum_gradients(self.parameters)
        smoothed, true = ranks.total([smoothed, true])
        return smoothed, true, tokens

    def update(self, examples: Indices, rate: float) -> dict[str, float]:
        began = time.perf_counter()
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_factor"]
        smoothed, true, tokens = self.backward(examples)
        sums: dict[str, float] = {"skipped": 1}
        self.bad_streak += 1
        if math.isfinite(smoothed):
            scale = self.scaler.get_scale()
            self.scaler.unscale_(self.optimizer)
            norm, clipped = clip(self.optimizer.param_groups, self.config)
            if math.isfinite(norm):
                self.scaler.step(self.optimizer)
            self.scaler.update()
            if self.scaler.get_scale() < scale:  # an overflow is how fp16 finds its scale, not divergence
                if scale > 1:
                    self.bad_streak -= 1
            elif math.isfinite(norm):
                self.bad_streak = 0
                sums = {"made": 1, "smoothed": smoothed, "true": true, "tokens": tokens, "norm": norm}
                sums["clipped"] = clipped
        return sums | {"seconds": time.perf_counter() - began}

    def save(self, folder: Path) -> None:
        with self.average.applied():
            self.task.save(folder)
        if self.config.average_weights:
            raw = {name: tensor.contiguous() for name, tensor in self.average.model_weights().items()}
            safetensors.torch.save_file(raw, folder / _RAW_WEIGHTS_FILE)
        moments = {
            f"{index}.{name}": tensor
            for index, state in self.optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
            if tensor is not None
        }
        safetensors.torch.save_file(moments, folder / _OPTIMIZER_FILE)
        state = {"step": self.step, "bad_streak": self.bad_streak, "scaler": self.scaler.state_dict()}
        (folder / STATE_FILE).write_text(json.dumps(state | {"reports": self.reports}))

    def restore(self, folder: Path) -> None:
        self.task.load(folder)
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in safetensors.torch.load_file(folder / _OPTIMIZER_FILE).items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        state = json.loads((folder / STATE_FILE).read_text())
        self.scaler.load_state_dict(state["scaler"])
        self.step = state["step"]
        self.bad_streak = state["bad_streak"]
        self.reports = state["reports"]
        if self.config.average_weights:  # the model's own files held the average
            self.average.load_state_dict({"updates": self.step, "weights": self.average.model_weights()})
        if (folder / _RAW_WEIGHTS_FILE).exists():
            self.model.load_state_dict(safetensors.torch.load_file(folder / _RAW_WEIGHTS_FILE), strict=False)


def _seed(*parts: int) -> None:
    seed = int(np.random.SeedSequence(parts).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def train(config: dict[str, Any]) -> None:
    """The training function of every built-in task."""
    Trainer(tasks.parse(config)).fit()
