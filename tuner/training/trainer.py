"""Implement the one training loop. Tasks plug into it, and it reports as a user's function would."""

import itertools
import json
import math
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from tuner import session
from tuner.curves import perplexity
from tuner.record.trial import PILOT_SHARE
from tuner.training import precision, ranks, tasks
from tuner.training.average import WeightAverage
from tuner.training.batch import load_batches
from tuner.training.config import TrainConfig
from tuner.training.evaluate import evaluate, evaluate_pilot
from tuner.training.memory import release_freed_memory
from tuner.training.optimizer import load_moments, save_moments
from tuner.training.plan import Indices, Plan
from tuner.training.schedule import RAW_PREFIX, watched_value
from tuner.training.update import UpdateFigures, Updater

DIVERGED_AFTER = 10  # updates in a row whose loss is not finite
TRAINERS_FILES = "tuner_*"
"""The files that a checkpoint holds beside its model, to resume from."""
STATE_FILE = "tuner_state.json"
_OPTIMIZER_FILE = "tuner_optimizer.safetensors"
_RAW_WEIGHTS_FILE = "tuner_raw_weights.safetensors"

Figures = dict[str, float]


class Trainer:
    def __init__(self, config: TrainConfig) -> None:
        if config.threads:
            torch.set_num_threads(config.threads)
        self.device = ranks.device()
        precision.set_tf32(config, self.device)
        self.data = tasks.prepare(config)
        self.plan = Plan(config, self.data.splits["train"].lengths)
        self.is_pilot = config.pilot_share < 1
        if self.is_pilot:
            config = config.for_pilot(self.plan.share)
        self.config = config
        seed_all(config.seed)  # the same on every rank, so all start from the same weights
        self.task = tasks.build(config, self.data, self.device)
        self.model = self.task.model
        self.schedule = config.build_schedule(self.plan.total, self.data.width)
        self.updater = Updater(self.task, config, self.device)
        self.parameters = self.updater.parameters
        self.average = WeightAverage(self.model, enabled=config.average_weights)
        self.step = 0
        self.bad_streak = 0
        self.reports: list[Figures] = []

    def fit(self, on_log: Callable[[Figures], None] | None = None, say: Callable[[str], None] = print) -> None:
        """Train to the end, from the last checkpoint if there is one, and report each validation."""
        if folder := session.last_checkpoint():
            self.restore(folder)
        while not self.is_done():
            figures = self._train_epoch(on_log)
            scores, hypotheses = self.validate()
            # Export needs these to rebuild the schedule.
            figures |= {"step": self.step, "total_steps": self.plan.total}
            if self.schedule.name == "noam":
                figures["width"] = self.data.width
            if self.is_pilot:
                figures[PILOT_SHARE] = self.plan.share
            self.reports.append(scores | figures)
            if ranks.rank() > 0 or self.is_pilot:
                session.report(**self.reports[-1], checkpoint=None)
                continue
            shown = hypotheses[: self.config.log_samples]
            for reference, hypothesis in zip(self.data.splits["dev"].references, shown, strict=False):
                say(f"  reference:  {reference}\n  hypothesis: {hypothesis}")
            with session.new_checkpoint() as draft:
                self.save(draft)
                session.report(**self.reports[-1], checkpoint=draft)

    def validate(self) -> tuple[Figures, list[str]]:
        """Return the scores that an epoch would report now, and the hypotheses."""
        config = self.config
        self.updater.optimizer.zero_grad()  # validation can use the gradients' memory
        ranks.share_buffers(self.model)
        with self.average.applied():
            ranks.share_buffers(self.model)  # and so their averages
            scores, hypotheses = self._evaluate()
        if config.average_weights and self.schedule.name == "plateau":
            raw_scores, _ = self._evaluate()
            scores[RAW_PREFIX + config.metric] = raw_scores[config.metric]
        if self.bad_streak >= DIVERGED_AFTER or math.isnan(scores["loss"]):
            scores[config.metric] = math.nan
        return scores, hypotheses

    def _evaluate(self) -> tuple[Figures, list[str]]:
        if self.is_pilot:
            return evaluate_pilot(self.task, self.data, self.config, self.plan.share), []
        return evaluate(self.task, self.data, self.data.validated_on, self.config)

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

    def _train_epoch(self, on_log: Callable[[Figures], None] | None) -> Figures:
        end = min(self.step + self.plan.per_epoch, self.plan.total)
        updates = self._updates_until(end)
        epoch = Meter()
        recent = Meter()
        while self.step < end and self.bad_streak < DIVERGED_AFTER:
            # The device is asked only when the answer could matter: at the soonest divergence, or for a log line.
            count = DIVERGED_AFTER - self.bad_streak
            if on_log:
                count = min(count, self.config.log_every - self.step % self.config.log_every)
            figures, tokens = zip(*itertools.islice(updates, count), strict=True)
            for outcome, size in zip(UpdateFigures.read(figures), tokens, strict=True):
                epoch.add(outcome, size)
                recent.add(outcome, size)
                if not outcome.found_scale:
                    self.bad_streak = self.bad_streak + 1 if outcome.skipped else 0
            if on_log and self.step % self.config.log_every == 0:
                on_log(recent.read(self.data.has_perplexity) | self._last_rate())
                recent = Meter()
        return self._last_rate() | epoch.read(self.data.has_perplexity)

    def _last_rate(self) -> Figures:
        return {"learning_rate": self.schedule.rate(self.step - 1, self._decays())}

    def _updates_until(self, end: int) -> Iterator[tuple[torch.Tensor, int]]:
        """Make one update per iteration, and yield its statistics, still on the device, and its token count."""
        collate = self.task.collator("train")
        seed_all(self.config.seed, self.step, ranks.rank())  # so a checkpoint needs no random state
        self.model.train()
        decays = self._decays()
        updates = [self.plan.update(step) for step in range(self.step, end)]
        shares = [self._own_batches(examples) for examples in updates]
        batches = load_batches(collate, itertools.chain.from_iterable(shares), self.device)
        for examples, share in zip(updates, shares, strict=True):
            tokens = int(self.data.splits["train"].tokens[examples].sum())
            divisor = {"tokens": max(1, tokens), "batch": len(examples), "none": 1}[self.config.normalize_loss]
            rate = self.schedule.rate(self.step, decays)
            figures = self.updater.update(itertools.islice(batches, len(share)), divisor, rate)
            self.average.update()
            self.step += 1
            release_freed_memory()
            yield figures, tokens

    def _own_batches(self, examples: Indices) -> list[Indices]:
        """Return this rank's batches of an update."""
        shard = examples[ranks.rank() :: ranks.count()]
        return [batch for batch in np.array_split(shard, self.config.accumulate) if len(batch)]

    def save(self, folder: Path) -> None:
        with self.average.applied():
            self.task.save(folder)
        if self.config.average_weights:
            raw = {name: tensor.contiguous() for name, tensor in self.average.model_weights().items()}
            safetensors.torch.save_file(raw, folder / _RAW_WEIGHTS_FILE)
        save_moments(self.updater.optimizer, folder / _OPTIMIZER_FILE)
        state = {"step": self.step, "bad_streak": self.bad_streak, "scaler": self.updater.scaler.state_dict()}
        (folder / STATE_FILE).write_text(json.dumps(state | {"reports": self.reports}))

    def restore(self, folder: Path) -> None:
        self.task.load(folder)
        load_moments(self.updater.optimizer, folder / _OPTIMIZER_FILE)
        state = json.loads((folder / STATE_FILE).read_text())
        if state["scaler"]:  # with `precision: auto`, the machine that saved it may have needed none
            self.updater.scaler.load_state_dict(state["scaler"])
        self.step = state["step"]
        self.bad_streak = state["bad_streak"]
        self.reports = state["reports"]
        if self.config.average_weights:  # the model's own files held the average
            self.average.load_state_dict({"updates": self.step, "weights": self.average.model_weights()})
        if (folder / _RAW_WEIGHTS_FILE).exists():
            self.model.load_state_dict(safetensors.torch.load_file(folder / _RAW_WEIGHTS_FILE), strict=False)


def seed_all(*parts: int) -> None:
    seed = int(np.random.SeedSequence(parts).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def train(config: dict[str, Any]) -> None:
    """Train the built-in task that the config names. This is the training function of every built-in task."""
    Trainer(tasks.parse(config)).fit()


class Meter:
    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._made: list[UpdateFigures] = []
        self._skipped = 0
        self._tokens = 0

    def add(self, outcome: UpdateFigures, tokens: int) -> None:
        if outcome.skipped:
            self._skipped += 1
        else:
            self._made.append(outcome)
            self._tokens += tokens

    def read(self, has_perplexity: bool) -> dict[str, float]:
        made = self._made
        # A mean over nothing is NaN.
        tokens = self._tokens or math.nan
        updates = len(made) or math.nan
        loss = sum(outcome.true for outcome in made) / tokens
        figures = {"train_loss": loss}
        if has_perplexity:
            figures["train_perplexity"] = perplexity(loss)
            figures["train_perplexity_smoothed"] = perplexity(sum(outcome.smoothed for outcome in made) / tokens)
        return figures | {
            "grad_norm": sum(outcome.norm for outcome in made) / updates,
            "clipped_share": sum(outcome.clipped for outcome in made) / updates,
            "skipped_updates": self._skipped,
            "tokens_per_second": self._tokens / (time.perf_counter() - self._began),
        }
