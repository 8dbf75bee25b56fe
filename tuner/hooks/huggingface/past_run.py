"""Score the model of a past run with the program's own Trainer, and end the program before it trains."""

from __future__ import annotations

from typing import Any

from ... import session
from .. import digests, program
from .hook_reporter import HookReporter
from .reporter import unheard


class PastRunScorer(HookReporter):
    """It comes after the `Teller`, so the search has the setup by then, to compare the past run with."""

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = program.brief().past_model
        # Rows that were held out only now are rows that the past model has trained on.
        if folder and self._dev_sets.held_out and not self._dev_sets.is_taken_from_training and self._load(folder):
            with unheard(self._trainer):
                figures = self._figures(self._evaluate_dev())
            if self._cost_of(figures) is not None and args.process_index == 0:
                program.report(figures, None, "own")
        raise session.TrialStopped

    def _load(self, folder: str) -> bool:
        """Load the weights, and return whether they arrived. The Trainer passes over names that it does not know."""
        trained = [weights for weights in self._trainer.model.parameters() if weights.requires_grad]
        before = [digests.of_tensors([weights]) for weights in trained]
        self._trainer._load_from_checkpoint(folder)
        unchanged = sum(digests.of_tensors([weights]) == digest for weights, digest in zip(trained, before))
        return unchanged < len(trained) / 2
