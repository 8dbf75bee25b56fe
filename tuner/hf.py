"""Report from a Hugging Face `Trainer`: `Trainer(..., callbacks=[tuner.hf.ReportCallback()])`."""

from tuner.errors import require
from tuner.hooks.huggingface import Reporter, keep_off_the_hub

require("hf", "tuner.hf", "transformers")

from transformers import Trainer, TrainerCallback  # noqa: E402

__all__ = ["ReportCallback"]

keep_off_the_hub(Trainer)


class ReportCallback(Reporter, TrainerCallback):
    """Reports each evaluation during training, with perplexity, the learning rate and that step's checkpoint.

    Perplexity is exp(eval_loss), which the Trainer averages over batches and not over tokens. It is left out under
    label smoothing. The scores of several eval sets make one report.
    In a search, the Trainer saves at each evaluation, into `tuner.trial_dir()`, and pushes nothing to the Hub.
    """
