"""Score the untuned model, the baseline and the winner on the dev and test sets, once a search has ended."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from tuner.result import DevNoise, Score, Scores
from tuner.training import bootstrap, precision, ranks, shipping, tasks
from tuner.training.bootstrap import ByExample
from tuner.training.config import TrainConfig
from tuner.training.evaluate import Evaluation, evaluated_batches

_LOSSES = ("perplexity", "loss")


class Model(NamedTuple):
    config: dict[str, Any]
    checkpoint: Path | None
    earlier: Score | None = None
    """Its score, if the model has been scored before."""


class Found(NamedTuple):
    scores: Scores
    dev_noise: DevNoise | None
    dev_words: int | None


def score_all(best: Model, baseline: Model | None, untuned: Score | None) -> Found:
    """Score the three models. `baseline` may be `best` itself. `untuned` is that model's earlier score, if any."""
    config = tasks.parse(best.config)
    best_score, best_dev = _score(best)
    baseline_score = best_score if baseline is best else None
    noise = None
    if baseline and baseline is not best:
        baseline_score, baseline_dev = _score(baseline)
        noise = _noise(config, best_dev, baseline_dev)
    if untuned is None and (config.init_from or tasks.prepare(config).is_pretrained):
        # Adapters that were never trained add nothing, and with them the model takes only the memory of a trial.
        untuned = _score(Model((baseline or best).config, None))[0]
    words = int(best_dev.counts[:, 1].sum()) if config.metric in ("wer", "cer") else None
    return Found(Scores(untuned, baseline_score, best_score), noise, words)


def _score(model: Model) -> tuple[Score, ByExample]:
    scorer = Scorer(tasks.parse(model.config), model.checkpoint)
    dev = scorer.dev_by_example()
    if model.earlier is None or model.earlier.test is None:
        test, test_unguarded = scorer.test_scores()
    else:
        test, test_unguarded = model.earlier.test, model.earlier.test_unguarded
    return Score(_finite(dev.score), test, _finite(scorer.unguarded("dev", dev.score)), test_unguarded), dev


class Scorer:
    """Score one model as users will get it. Decoding is greedy, as it was in the search."""

    def __init__(self, config: TrainConfig, checkpoint: Path | None) -> None:
        precision.set_tf32(config, ranks.device())
        self._config = config
        self._data = tasks.prepare(config)
        self._task = shipping.opened(config, checkpoint, ranks.device())
        self._evaluations: dict[str, Evaluation] = {}

    def _evaluation(self, split: str) -> Evaluation:
        if split not in self._evaluations:
            self._evaluations[split] = Evaluation(self._task, self._data, split, self._config)
        return self._evaluations[split]

    def figures(self, split: str) -> dict[str, float]:
        return self._evaluation(split).figures

    def test(self) -> float | None:
        return _finite(self.figures("test")[self._config.metric]) if "test" in self._data.splits else None

    def unguarded(self, split: str, guarded: float) -> float:
        """Return the metric with no loop guard, given its value with one."""
        metric = self._config.metric
        if metric in _LOSSES or not self._evaluation(split).loops:
            return guarded
        return self._evaluation(split).unguarded_figures()[metric]

    def test_scores(self) -> tuple[float | None, float | None]:
        """Return the metric on the test set, with the loop guard and with none."""
        test = self.test()
        return test, None if test is None else self.unguarded("test", test)

    def dev_by_example(self) -> ByExample:
        task, data, config = self._task, self._data, self._config
        split = data.splits["dev"]
        if config.metric in _LOSSES:
            singly = evaluated_batches(task, data, "dev", config.model_copy(update={"eval_batch_size": 1}))
            losses = {example: loss.item() for (example,), loss, _ in singly}
            in_order = [losses[index] for index in sorted(losses)]
            return bootstrap.of_losses(config.metric, in_order, split.tokens.tolist())
        hypotheses = self._evaluation("dev").texts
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
