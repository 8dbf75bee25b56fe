"""Report from a Hugging Face `Trainer`: `Trainer(..., callbacks=[tuner.hf.ReportCallback()])`."""

from pathlib import Path
from typing import Any

from tuner import session
from tuner.curves import perplexity
from tuner.errors import require

require("hf", "tuner.hf", "transformers")

from transformers import TrainerCallback  # noqa: E402

__all__ = ["ReportCallback"]


class ReportCallback(TrainerCallback):
    """Reports each evaluation during training, with perplexity, the learning rate and that step's checkpoint.

    Perplexity is exp(eval_loss), which the Trainer averages over batches and not over tokens. It is left out under
    label smoothing. The scores of several eval sets make one report.
    In a search, the Trainer's `output_dir` becomes `tuner.trial_dir()`.
    """

    def __init__(self) -> None:
        self._pending: dict[str, float] = {}
        self._is_training = False
        self._rate: float | None = None

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Keep trials out of each other's folder, and out of the one that holds the user's own model."""
        if session.is_in_a_search() and not Path(args.output_dir).resolve().is_relative_to(
            session.trial_dir().resolve()
        ):
            args.output_dir = str(session.trial_dir())

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.on_init_end(args, state, control)  # which a callback that was added later has missed
        self._is_training = True

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, optimizer: Any = None, **kwargs: Any) -> None:
        self._rate = float(optimizer.param_groups[0]["lr"])

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **kwargs: Any) -> None:
        if not self._is_training or self._rate is None:  # before the first update, or of the best checkpoint
            return
        scores = session.numbers_in(metrics or {})
        scores.pop("epoch", None)
        if not args.label_smoothing_factor:
            losses = [key for key in scores if key.endswith("_loss")]
            for key in losses:
                scores.setdefault(f"{key.removesuffix('loss')}perplexity", perplexity(scores[key]))
        steps = {"learning_rate": self._rate, "step": state.global_step, "total_steps": state.max_steps}
        self._pending |= scores | steps

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        self._send(state, folder if folder.is_dir() else None)

    # The Trainer saves after it evaluates, so a report waits for the save, or else for whatever comes next.
    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._send(state, None)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_training = False
        self._send(state, None)

    def _send(self, state: Any, checkpoint: Path | None) -> None:
        metrics = self._pending
        self._pending = {}
        if metrics and state.is_world_process_zero:
            session.report(**metrics, checkpoint=checkpoint)
