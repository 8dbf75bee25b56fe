"""Score the model of a past run with the program's own Trainer, and end the program before it trains.

A close relative of today's base model passes this check too.
"""

from __future__ import annotations

from typing import Any

from ... import session
from .. import digests, program
from .hook_reporter import HookReporter
from .reporter import unheard

_RELATED = 0.5  # a cosine


class PastRunScorer(HookReporter):
    """A reporter that scores a past run. It follows the `Teller`, so the search has a setup to compare that with."""

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = program.brief().past_model
        # Rows that were held out only now are rows that the past model has trained on.
        if folder and self._dev_sets.held_out and not self._dev_sets.taken_from_training and self._load(folder):
            with unheard(self._trainer):
                figures = self._figures(self._evaluate_dev())
            if self._cost_of(figures) is not None and args.process_index == 0:
                program.report(figures, None, "own")
        raise session.TrialStopped

    def _load(self, folder: str) -> bool:
        """Load the weights, and return whether they arrived. The Trainer passes over names that it does not know."""
        model = self._trainer.model
        trained = [weights for weights in model.parameters() if weights.requires_grad]
        largest = max(trained, key=lambda weights: weights.numel())
        start = _some_of(largest)
        before = [digests.of_tensors([weights]) for weights in trained]
        self._trainer._load_from_checkpoint(folder)
        unchanged = sum(digests.of_tensors([weights]) == digest for weights, digest in zip(trained, before))
        # A fine-tuning stays close to the model that it began with. An adapter names its base model instead.
        is_fine_tuned = getattr(model, "name_or_path", "") and not hasattr(model, "peft_config")
        is_of_another_model = is_fine_tuned and start @ _some_of(largest) < _RELATED
        return unchanged < len(trained) / 2 and not is_of_another_model


def _some_of(weights: Any) -> Any:
    """Return the first of the weights, as a vector of length 1."""
    vector = weights.detach().flatten()[:100_000].float()
    return vector / vector.norm()
