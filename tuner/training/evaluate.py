"""Scores a whole split. Each example is seen once, on one rank."""

from collections.abc import Iterator

import numpy as np
import torch

from tuner.curves import perplexity
from tuner.training import precision, ranks, scoring
from tuner.training.batch import load_batches
from tuner.training.config import TrainConfig
from tuner.training.plan import by_length
from tuner.training.tasks import Data, Task


def evaluated_batches(
    task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1
) -> Iterator[tuple[list[int], torch.Tensor, list[str]]]:
    """Yield the examples, the summed loss and, if the task decodes, the hypotheses of each of this rank's batches."""
    split = data.splits[name]
    device = ranks.device()
    collate = task.collator(name)
    task.model.eval()
    shard = np.arange(ranks.rank(), len(split.lengths), ranks.count())
    with torch.no_grad(), precision.autocast(config, device):
        for batch in load_batches(collate, by_length(shard, split.lengths, config.eval_batch_size), device):
            yield batch.indices.tolist(), *task.evaluate(batch, beam)


@torch.no_grad()
def evaluate(
    task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1
) -> tuple[dict[str, float], list[str]]:
    """Return the split's scores, and the hypotheses in the order of the data."""
    split = data.splits[name]
    loss = torch.zeros((), dtype=torch.float64, device=ranks.device())
    decoded: dict[int, str] = {}
    for examples, batch_loss, texts in evaluated_batches(task, data, name, config, beam):
        loss += batch_loss
        decoded.update(zip(examples, texts, strict=False))
    mean_loss = ranks.total([loss.item()])[0] / int(split.tokens.sum())
    scores = {"perplexity": perplexity(mean_loss), "loss": mean_loss} if data.has_perplexity else {"loss": mean_loss}
    if not split.references:
        return scores, []
    decoded = {index: text for part in ranks.gather(decoded) for index, text in part.items()}
    hypotheses = [decoded[index] for index in range(len(split.references))]
    normalized_references = [data.normalize(text) for text in split.references]
    normalized_hypotheses = [data.normalize(text) for text in hypotheses]
    text_scores = scoring.score(
        normalized_references, normalized_hypotheses, config.text_metrics, config.bleu_tokenizer
    )
    return text_scores | scores, hypotheses
