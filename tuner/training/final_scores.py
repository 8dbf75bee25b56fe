"""Scores the untuned model, the baseline and the winner on the dev and test sets, once a search has ended."""

import gc
import math
from pathlib import Path
from typing import Any, NamedTuple

from tuner.result import DevNoise, Score, Scores
from tuner.training import bootstrap, precision, ranks, tasks
from tuner.training.bootstrap import ByExample
from tuner.training.config import TrainConfig
from tuner.training.evaluate import evaluate, evaluated_batches
from tuner.training.trainer import seed_all

# Untrained, a model with a short window falls into loops, and would flatter whatever is compared with it.
_AS_IT_CAME = {"lora": None, "short_window": False, "freeze_encoder": False}


class Model(NamedTuple):
    config: dict[str, Any]
    checkpoint: Path | None
    test: float | None = None
    """The test score, if the model has been scored before."""


class Found(NamedTuple):
    scores: Scores
    dev_noise: DevNoise | None
    dev_words: int | None


def score_all(best: Model, baseline: Model | None, untuned: Score | None) -> Found:
    """Score the three models. `baseline` may be `best` itself. `untuned` is that model's earlier score, if any."""
    config = tasks.parse(best.config)
    best_score, best_dev = _score(best)
    baseline_score, noise = (best_score if baseline is best else None), None
    if baseline and baseline is not best:
        baseline_score, baseline_dev = _score(baseline)
        noise = _noise(config, best_dev, baseline_dev)
    if untuned is None and (config.init_from or tasks.prepare(config).is_pretrained):
        start = (baseline or best).config
        untuned = _score(Model(start | {key: value for key, value in _AS_IT_CAME.items() if key in start}, None))[0]
    words = int(best_dev.counts[:, 1].sum()) if config.metric in ("wer", "cer") else None
    return Found(Scores(untuned, baseline_score, best_score), noise, words)


def _score(model: Model) -> tuple[Score, ByExample]:
    """Return the model's scores and its dev counts by example. Decoding is greedy, as it was in the search."""
    gc.collect()  # the model before this one
    config = tasks.parse(model.config)
    precision.set_tf32(config, ranks.device())
    data = tasks.prepare(config)
    seed_all(config.seed)  # for a layer that the pretrained model lacks
    task = tasks.build(config, data, ranks.device())
    if model.checkpoint:
        task.load(model.checkpoint)
    dev = _by_example(task, data, config)
    test = model.test
    if test is None and "test" in data.splits:
        test = _finite(evaluate(task, data, "test", config)[0][config.metric])
    return Score(_finite(dev.score), test), dev


def _by_example(task: tasks.Task, data: tasks.Data, config: TrainConfig) -> ByExample:
    split = data.splits["dev"]
    if config.metric in ("perplexity", "loss"):
        singly = evaluated_batches(task, data, "dev", config.model_copy(update={"eval_batch_size": 1}))
        losses = {example: loss.item() for (example,), loss, _ in singly}
        return bootstrap.of_losses(config.metric, [losses[index] for index in sorted(losses)], split.tokens.tolist())
    hypotheses = evaluate(task, data, "dev", config)[1]
    references, hypotheses = ([data.normalize(text) for text in side] for side in (split.references, hypotheses))
    return bootstrap.of_texts(config.metric, references, hypotheses, config.bleu_tokenizer)


def _noise(config: TrainConfig, best: ByExample, baseline: ByExample) -> DevNoise | None:
    is_paired = len(best.counts) == len(baseline.counts)  # not where a key of the data was searched
    if not (is_paired and math.isfinite(best.score + baseline.score)):
        return None
    first, second = (baseline, best) if config.goal.mode == "min" else (best, baseline)
    return DevNoise(len(best.counts), first.score - second.score, bootstrap.interval_of_gap(first, second))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
