"""Find a learning curve's best epoch, its ceiling and when patience runs out, for searches, runs and old logs."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.rates import in_warmup, rates_of, rising_epochs

Mode = Literal["min", "max"]
Figures = Mapping[str, float]

MODES: dict[str, Mode] = {"wer": "min", "cer": "min", "perplexity": "min", "loss": "min", "bleu": "max", "chrf": "max"}
_SYNONYMS = {"ppl": "perplexity", "lr": "learning_rate"}
_HELD_OUT = re.compile(r"^(eval|val|valid|validation|dev)[_/.-]")
SATURATED = 99.0  # from here up, an error rate says only that the model has not begun to get words right
_WORST_LOSS = 300.0
_WORST_TIE_BREAK = 1e300  # finite, so that it can be interpolated
_LEAST_FALL_OF_LOSS = 1e-3
_CLEARLY_WORSE = 0.1  # of the best value
_CLEARLY_LOWER = 0.02  # of the loss


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Normalise a metric's name, so that `eval/WER` becomes `wer` and `ppl` becomes `perplexity`."""
    name = _HELD_OUT.sub("", name.lower())
    return _SYNONYMS.get(name, name)


def is_held_out(name: str) -> bool:
    """Whether the name has a validation prefix, as `eval_wer` and `val/loss` do."""
    return bool(_HELD_OUT.match(name.lower()))


def known_mode(metric: str) -> Mode | None:
    return MODES.get(_kind_of(metric))


def depends_on_loss_settings(metric: str) -> bool:
    """Whether the metric is the loss in some form, as a perplexity and DPO's reward margins are."""
    return _kind_of(metric) in ("loss", "perplexity", "margins", "chosen", "rejected")


def is_a_loss(metric: str) -> bool:
    return _kind_of(metric) in ("loss", "perplexity")


def _kind_of(metric: str) -> str:
    """Return the normalised last word of a metric's name, such as `wer` for `dev_clean_WER`."""
    last_word = re.split(r"[_/.]", metric)[-1]
    return plain_name(last_word)


def find_key(name: str, keys: Iterable[str]) -> str | None:
    """Return the key that is `name` or its only other spelling. Return None if there is none or there are several."""
    keys = list(keys)
    if name in keys:
        return name
    same = [key for key in keys if plain_name(key) == plain_name(name)]
    if is_held_out(name):  # `eval_loss` must not settle for the training `loss`
        same = [key for key in same if is_held_out(key)]
    return same[0] if len(same) == 1 else None


def lookup(report: Figures, name: str) -> float | None:
    key = name if name in report else find_key(name, report)
    return None if key is None else report[key]


def perplexity(mean_loss: float) -> float:
    return math.inf if mean_loss >= _WORST_LOSS else math.exp(mean_loss)


def held_out_loss(report: Figures, worst: float = _WORST_LOSS) -> float | None:
    """Return the log of the perplexity, or else the loss. One that is named as held out comes before a plain one."""
    for name in ("eval_perplexity", "eval_loss", "perplexity", "loss"):
        value = lookup(report, name)
        if value is None:
            continue
        if name.endswith("perplexity"):
            return math.log(value) if 0 < value < math.inf else worst
        return value if math.isfinite(value) else worst
    return None


def is_a_perplexity(metric: str) -> bool:
    return _kind_of(metric) == "perplexity"


def dev_loss(metric: str, report: Figures, worst: float = _WORST_LOSS) -> float | None:
    """Return the loss behind the metric. A plain `loss` may be the training's, unless that has a name of its own."""
    value = lookup(report, metric)
    if value is not None and is_a_loss(metric):
        return held_out_loss({_kind_of(metric): value}, worst)
    if value is None or "train_loss" in report:
        return held_out_loss(report, worst)
    return held_out_loss({name: value for name, value in report.items() if name.lower() != "loss"}, worst)


def tie_break(report: Figures) -> float:
    """Return what orders the reports whose metric is equal: their held-out loss, or 0 if they have none."""
    return held_out_loss(report, worst=_WORST_TIE_BREAK) or 0.0


def find_metric_loss_divergence(
    goal: "Goal", values: Sequence[float], losses: Sequence[float | None]
) -> tuple[int, int] | None:
    """Return the best and last indices if the metric got clearly worse between them while the loss fell, or None."""
    costs = [goal.cost(value) for value in values]
    usable = {index: loss for index, loss in enumerate(losses) if loss is not None and math.isfinite(values[index])}
    if len(usable) < 3:
        return None
    best = min(usable, key=lambda index: costs[index])
    clearly_worse = costs[best] + _CLEARLY_WORSE * abs(costs[best])
    clearly_lower = usable[best] - _CLEARLY_LOWER * abs(usable[best])
    last_two = list(usable)[-2:]  # one alone may be a spike
    is_worse = all(costs[index] > clearly_worse for index in last_two)
    is_falling = all(usable[index] < clearly_lower for index in last_two)
    return (best, last_two[-1]) if is_worse and is_falling else None


def divergence_in_words(name: str, first: float, last: float) -> str:
    return (
        f"{name} {'rose' if last > first else 'fell'} from {first:.4g} to {last:.4g} while the loss fell. "
        "That points at decoding and not at overfitting: look at the hypotheses, and at repetition_loops."
    )


def _last_fall(costs: Iterable[float], least: float) -> int:
    """Return the last epoch whose cost was at least `least` below that of the previous such epoch, or 0."""
    cost_to_beat = math.inf
    last = 0
    for epoch, cost in enumerate(costs, 1):
        fall = cost_to_beat - cost
        if fall > 0 and fall >= least * (1 - 1e-9):  # a fall of just `least` must survive rounding
            cost_to_beat = cost
            last = epoch
    return last


@dataclass(frozen=True)
class Goal:
    """What counts as better, and when to stop early. A value that is not finite is never the best."""

    metric: str
    mode: Mode
    patience: int = 0
    min_delta: float = 0.0
    warmup_aware: bool = True

    def cost(self, value: float) -> float:
        """Return the value with its sign set so that lower is better."""
        if not math.isfinite(value):
            return math.inf
        return value if self.mode == "min" else -value

    def rank(self, report: Figures) -> tuple[float, float]:
        """Return a key by which better reports sort first. The held-out loss decides a tie."""
        return self.cost(report[self.metric]), tie_break(report)

    def best_epoch(self, reports: Sequence[Figures]) -> int | None:
        """Return the first of the best epochs, counting from 1."""
        scored = [epoch for epoch, report in enumerate(reports, 1) if math.isfinite(report[self.metric])]
        return min(scored, key=lambda epoch: self.rank(reports[epoch - 1]), default=None)

    def is_at_ceiling(self, best: float, worst: float) -> bool:
        """Whether a run with these best and worst values has yet to get anything right, so they tell nothing."""
        name = _kind_of(self.metric)
        if MODES.get(name) != self.mode:  # such as neg_bleu
            return False
        if name not in ("wer", "cer"):
            return name in ("bleu", "chrf") and best <= 0
        is_fraction = worst < 10  # if it is a percentage after all, it only gets a little more patience
        return best >= SATURATED or (is_fraction and 0.99 <= best < 2)

    def out_of_patience(self, reports: Sequence[Figures], peak_rate: float | None = None) -> bool:
        """Whether the last `patience` epochs, warmup aside, brought no gain of `min_delta`."""
        if not self.patience or len(reports) - self._last_gain(reports) < self.patience:
            return False
        if not self.warmup_aware:
            return True
        rates = rates_of(reports)
        warmup = len(rates) if in_warmup(rates, peak_rate) else rising_epochs(rates)
        return len(reports) - max(warmup, self._last_gain_under_ceiling(reports)) >= self.patience

    def _last_gain(self, reports: Sequence[Figures]) -> int:
        return _last_fall([self.cost(report[self.metric]) for report in reports], self.min_delta)

    def _last_gain_under_ceiling(self, reports: Sequence[Figures]) -> int:
        """Return the last epoch at which the loss fell if the metric is stuck at its ceiling, or else 0.

        While the metric is stuck, only the loss shows that the model is learning.
        """
        values = [report[self.metric] for report in reports]
        best, worst = min(values, key=self.cost), max(values, key=self.cost)
        # The worst value of an unknown metric is the worst that it has had, as an accuracy that has never moved.
        may_be_the_worst = known_mode(self.metric) is None or self.is_at_ceiling(worst, math.inf)
        is_stuck = may_be_the_worst and all(value == worst for value in values[-max(2, self.patience) :])
        if not (is_stuck or self.is_at_ceiling(best, worst)):
            return 0
        losses = [held_out_loss(report) for report in reports]
        return _last_fall([math.inf if loss is None else loss for loss in losses], _LEAST_FALL_OF_LOSS)

    def patience_reason(self, epoch_name: str = "epoch") -> str:
        return f"no new best {self.metric} in {self.patience} {epoch_name}{'s' * (self.patience != 1)}"
