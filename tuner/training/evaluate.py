"""Score a whole split. Each example is seen once, on one rank."""

from collections.abc import Iterator, Set

import numpy as np
import torch

from tuner.curves import perplexity
from tuner.training import precision, ranks, scoring
from tuner.training.batch import load_batches
from tuner.training.config import TrainConfig
from tuner.training.loops import Hypothesis, texts_to_score
from tuner.training.plan import Indices, by_length, by_padded_size, drawn
from tuner.training.tasks import Data, Task

_FEWEST_FOR_A_PILOT = 16  # dev examples


def _own_batches(data: Data, name: str, size: int, beam: int) -> list[Indices]:
    """Return this rank's batches. None takes more memory than validation's largest, if single examples allow that."""

    def batches_of(split: str, examples: int) -> list[Indices]:
        lengths = data.splits[split].lengths
        return by_length(np.arange(ranks.rank(), len(lengths), ranks.count()), lengths, examples)

    largest = max((len(batch) * data.splits["dev"].lengths[batch[-1]] for batch in batches_of("dev", size)), default=0)
    lengths = data.splits[name].lengths
    batches = batches_of(name, max(1, size // beam))
    return [part for batch in batches for part in by_padded_size(batch, lengths, largest // beam)]


def evaluated_batches(
    task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1, holding: Set[int] | None = None
) -> Iterator[tuple[list[int], torch.Tensor, list[Hypothesis]]]:
    """Yield the examples, the summed loss and, if the task decodes, the hypotheses of each of this rank's batches.

    With `holding`, evaluate only the batches that hold one of those examples.
    """
    device = ranks.device()
    collate = task.collator(name)
    batches = _own_batches(data, name, config.eval_batch_size, beam)
    if holding is not None:
        batches = [batch for batch in batches if not holding.isdisjoint(batch.tolist())]
    task.model.eval()
    with torch.no_grad(), precision.autocast(config, device):
        for batch in load_batches(collate, batches, device):
            yield batch.indices.tolist(), *task.evaluate(batch, beam, config.stop_loops)


def evaluate(
    task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1
) -> tuple[dict[str, float], list[str]]:
    """Return the split's scores, and the hypotheses in the order of the data."""
    evaluation = Evaluation(task, data, name, config, beam)
    return evaluation.figures, evaluation.texts


def evaluate_pilot(task: Task, data: Data, config: TrainConfig, share: float) -> dict[str, float]:
    """Return the loss on that share of the dev set. Nothing is decoded, as text scores are noise at a pilot's size."""
    split = data.splits[data.validated_on]
    examples = drawn(len(split.lengths), max(_FEWEST_FOR_A_PILOT, round(len(split.lengths) * share)))
    batches = by_length(examples[ranks.rank() :: ranks.count()], split.lengths, config.eval_batch_size)
    device = ranks.device()
    collate = task.collator(data.validated_on)
    loss = torch.zeros((), dtype=torch.float64, device=device)
    task.model.eval()
    with torch.no_grad(), precision.autocast(config, device):
        for batch in load_batches(collate, batches, device):
            loss += task.loss(batch, 0.0).true
    return {"loss": ranks.total([loss.item()])[0] / int(split.tokens[examples].sum())}


class Evaluation:
    """One pass over a split.

    Attributes:
        figures: The split's scores.
        texts: The hypotheses as they were scored, in the order of the data. Empty if the task does not decode.
        loops: The examples on which the loop guard fired.
    """

    def __init__(self, task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1) -> None:
        self._task = task
        self._data = data
        self._name = name
        self._config = config
        self._beam = beam
        loss, self._decoded = self._run(config)
        mean_loss = loss / int(data.splits[name].tokens.sum())
        self._losses = {"perplexity": perplexity(mean_loss)} if data.has_perplexity else {}
        self._losses["loss"] = mean_loss
        self.figures, self.texts = self._scored(self._decoded)
        self.loops = {index for index, hypothesis in self._decoded.items() if hypothesis.is_loop}

    def unguarded_figures(self) -> dict[str, float]:
        """Return the scores with no loop guard. Only the batches in which it fired are decoded again."""
        if not self.loops:
            return self.figures
        _, decoded = self._run(self._config.model_copy(update={"stop_loops": False}), self.loops)
        return self._scored(self._decoded | decoded)[0]

    @torch.no_grad()
    def _run(self, config: TrainConfig, holding: Set[int] | None = None) -> tuple[float, dict[int, Hypothesis]]:
        """Return the summed loss and the hypotheses of all ranks."""
        loss = torch.zeros((), dtype=torch.float64, device=ranks.device())
        decoded: dict[int, Hypothesis] = {}
        batches = evaluated_batches(self._task, self._data, self._name, config, self._beam, holding)
        for examples, batch_loss, hypotheses in batches:
            loss += batch_loss
            decoded.update(zip(examples, hypotheses, strict=False))
        if self._data.splits[self._name].references:
            decoded = {index: hypothesis for part in ranks.gather(decoded) for index, hypothesis in part.items()}
        return ranks.total([loss.item()])[0], decoded

    def _scored(self, decoded: dict[int, Hypothesis]) -> tuple[dict[str, float], list[str]]:
        data, config = self._data, self._config
        references = [data.normalize(text) for text in data.splits[self._name].references]
        if not references:
            return self._losses, []
        in_order = [decoded[index] for index in range(len(references))]
        texts = texts_to_score(in_order)
        normalized = [data.normalize(text) for text in texts]
        text_scores = scoring.score(references, normalized, config.text_metrics, config.bleu_tokenizer)
        pairs = zip(in_order, normalized, references, strict=True)
        not_yet_counted = (found.is_loop and not scoring.is_loop(text, reference) for found, text, reference in pairs)
        text_scores["repetition_loops"] += sum(not_yet_counted)
        return text_scores | self._losses, texts
