"""Choose the metric of a starter space, and which way is better."""

import re

from tuner.hooks.findings import Findings
from tuner.trainers.starter import Starter, line

_WORDS_OF_MODE = {
    "min": {
        *("loss", "perplexity", "ppl", "nll", "bpc", "bpb", "error", "err", "wer", "cer", "ter", "eer", "der"),
        *("mse", "rmse", "rmsle", "msle", "mae", "mape", "smape", "brier", "ece", "fid"),
    },
    "max": {
        *("accuracy", "accuracies", "acc", "f1", "precision", "recall", "auc", "auroc", "iou", "dice", "match"),
        *("bleu", "sacrebleu", "chrf", "rouge", "rougel", "rougelsum", "meteor", "reward", "rewards", "ndcg", "mrr"),
        *("correlation", "pearson", "pearsonr", "spearman", "spearmanr", "mcc"),
    },
}
_ERROR_RATES = ("wer", "cer")
_PREFERRED = (*_ERROR_RATES, "chrf", "bleu", "sacrebleu", "rougel", "f1", "correlation", "accuracy", "acc")


def goal(metric: str, mode: str | None) -> Starter:
    """Begin a starter with its metric and its mode, which it asks for if that is None."""
    if mode:
        return Starter([line("metric", metric), line("mode", mode)])
    return Starter(
        [line("metric", metric), "mode:  # FILL IN: min if a lower value is better, and else max"],
        notes=["The metric's name does not say which way is better. Fill in `mode`."],
    )


def goal_of(found: Findings) -> Starter | None:
    """Go by the score that the program itself goes by, or else by the one that it computes, or else by its loss.

    A speech model goes by its error rate, as its dev loss often rises while that still falls.
    """
    own = next((name for name in found.scores if found.own_metric in (name, name.removeprefix("eval_"))), None)
    computed = [name for name in found.scores if found.computes_metrics and "loss" not in _words_in(name)]
    if own and not ("loss" in _words_in(own) and _first_of(_ERROR_RATES, computed)):
        # The Trainer takes a higher value to be better unless it is told otherwise, even of a WER.
        return goal(own, mode_by_name(own) or found.own_mode)
    known = [name for name in computed if mode_by_name(name)]
    metric = _first_of(_PREFERRED, known) or _first_of(("loss",), found.scores) or next(iter(known + computed), None)
    return goal(metric, mode_by_name(metric)) if metric else None


def _first_of(words: tuple[str, ...], names: list[str]) -> str | None:
    """Return the name with the earliest of these words, and of several the shortest, as `wer` beside `wer_ortho`."""
    return next((name for word in words for name in sorted(names, key=len) if word in _words_in(name)), None)


def mode_by_name(metric: str) -> str | None:
    """Return the direction that the metric's name settles, if it does."""
    words = _words_in(metric)
    if words & {"neg", "negative", "minus", "inverse"}:
        return None
    modes = [mode for mode, known in _WORDS_OF_MODE.items() if words & known]
    return modes[0] if len(modes) == 1 else None


def _words_in(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()) + re.findall("f1", name.lower()))
