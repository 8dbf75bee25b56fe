"""Report from a Hugging Face `Trainer`: `Trainer(..., callbacks=[tuner.hf.ReportCallback()])`."""

from tuner.errors import require
from tuner.hooks.hub import keep_off_the_hub
from tuner.hooks.huggingface.reporter import Reporter, attach_reporters

require("hf", "tuner.hf", "transformers")

from transformers import Trainer, TrainerCallback  # noqa: E402

__all__ = ["ReportCallback"]

keep_off_the_hub(Trainer)
attach_reporters(Trainer)


class ReportCallback(Reporter, TrainerCallback):
    """Reports each evaluation of the dev set, with perplexity, the learning rate and that step's checkpoint.

    Perplexity is exp(eval_loss), which the Trainer averages over batches and not over tokens. It is left out under
    label smoothing, and for a model that predicts no tokens. The scores of several eval sets make one report.
    In a search, the Trainer saves at each evaluation, into `tuner.trial_dir()`, and pushes nothing to the Hub.
    """
