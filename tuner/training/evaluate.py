"""Scores of a whole split. Each example is seen once, on one rank."""

import numpy as np
import torch

from tuner.curves import perplexity
from tuner.training import ranks, scoring
from tuner.training.config import TrainConfig
from tuner.training.plan import by_length
from tuner.training.tasks import Data, Task


def autocast(config: TrainConfig) -> torch.autocast:
    dtype = torch.float16 if config.precision == "fp16" else torch.bfloat16
    return torch.autocast(ranks.device().type, dtype, enabled=config.precision != "fp32")


@torch.no_grad()
def evaluate(
    task: Task, data: Data, name: str, config: TrainConfig, beam: int = 1
) -> tuple[dict[str, float], list[str]]:
    """The scores, and the hypotheses in the order of the data."""
    split = data.splits[name]
    task.model.eval()
    loss, said = 0.0, dict[int, str]()
    mine = np.arange(ranks.rank(), len(split.lengths), ranks.count())
    with autocast(config):
        for batch in by_length(mine, split.lengths, config.eval_batch_size):
            batch_loss, texts = task.evaluate(name, batch, beam)
            loss += batch_loss
            said.update(zip(batch.tolist(), texts, strict=False))
    mean = ranks.total([loss])[0] / int(split.tokens.sum())
    scores = {"perplexity": perplexity(mean), "loss": mean} if data.has_perplexity else {"loss": mean}
    if not split.references:
        return scores, []
    said = {index: text for part in ranks.gather(said) for index, text in part.items()}
    hypotheses = [said[index] for index in range(len(split.references))]
    sides = [list(map(data.normalize, side)) for side in (split.references, hypotheses)]
    return scoring.score(sides[0], sides[1], config.text_metrics) | scores, hypotheses
