"""This module scores a whole split. Each example is seen once, on one rank."""

from collections.abc import Iterator

import numpy as np
import torch

from tuner.curves import perplexity
from tuner.training import precision, ranks, scoring
from tuner.training.batch import load_batches
from tuner.training.config import TrainConfig
from tuner.training.loops import Hypothesis, texts_to_score
from tuner.training.plan import Indices, by_length, by_padded_size
from tuner.training.tasks import Data, Task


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
    task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1
) -> Iterator[tuple[list[int], torch.Tensor, list[Hypothesis]]]:
    """Yield the examples, the summed loss and, if the task decodes, the hypotheses of each of this rank's batches."""
    device = ranks.device()
    collate = task.collator(name)
    task.model.eval()
    with torch.no_grad(), precision.autocast(config, device):
        for batch in load_batches(collate, _own_batches(data, name, config.eval_batch_size, beam), device):
            yield batch.indices.tolist(), *task.evaluate(batch, beam)


@torch.no_grad()
def evaluate(
    task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1
) -> tuple[dict[str, float], list[str]]:
    """Return the split's scores, and the hypotheses in the order of the data."""
    split = data.splits[name]
    loss = torch.zeros((), dtype=torch.float64, device=ranks.device())
    decoded: dict[int, Hypothesis] = {}
    for examples, batch_loss, texts in evaluated_batches(task, data, name, config, beam):
        loss += batch_loss
        decoded.update(zip(examples, texts, strict=False))
    mean_loss = ranks.total([loss.item()])[0] / int(split.tokens.sum())
    scores = {"perplexity": perplexity(mean_loss), "loss": mean_loss} if data.has_perplexity else {"loss": mean_loss}
    if not split.references:
        return scores, []
    decoded = {index: text for part in ranks.gather(decoded) for index, text in part.items()}
    in_order = [decoded[index] for index in range(len(split.references))]
    hypotheses = texts_to_score(in_order)
    normalized_references = [data.normalize(text) for text in split.references]
    normalized_hypotheses = [data.normalize(text) for text in hypotheses]
    text_scores = scoring.score(
        normalized_references, normalized_hypotheses, config.text_metrics, config.bleu_tokenizer
    )
    pairs = zip(in_order, normalized_hypotheses, normalized_references, strict=True)
    not_yet_counted = (found.is_loop and not scoring.is_loop(text, reference) for found, text, reference in pairs)
    text_scores["repetition_loops"] += sum(not_yet_counted)
    return text_scores | scores, hypotheses
