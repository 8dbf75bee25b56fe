"""Make batches of sentence pairs, and limit the length of their translations."""

import numpy as np

from tuner.training.batch import IGNORED, Batch, Collate, padded, real_targets
from tuner.training.loops import LoopGuard
from tuner.training.plan import Indices
from tuner.training.tasks.seq2seq.data import Config, Data


def pair_collator(data: Data, split: str, pad: int, prompt_length: int) -> Collate:
    examples = data.splits[split]
    unpredicted = np.full(prompt_length - 1, IGNORED)

    def collate(indices: Indices) -> Batch:
        sources = [examples.sources[index] for index in indices]
        targets = [examples.targets[index] for index in indices]
        # Teacher forcing: each position sees the target so far, and predicts its next token.
        tensors = {"source": padded(sources, pad), "tokens": padded(targets, pad)[:, :-1]}
        predicted = [np.concatenate([unpredicted, target[prompt_length:]]) for target in targets]
        return Batch(split, indices, tensors | real_targets(predicted))

    return collate


def output_limits(batch: Batch, data: Data, config: Config) -> list[int]:
    """Return each output's length limit: by default twice the expected length, plus a little for short sources."""
    sources = data.splits[batch.split].sources
    ratio = data.length_ratio
    return [config.max_output_length or round(2 * ratio * len(sources[index])) + 5 for index in batch.indices]


def loop_guards(data: Data) -> dict[str, LoopGuard]:
    return {name: LoopGuard(data.splits[name].targets) for name in data.splits if name != "train"}
