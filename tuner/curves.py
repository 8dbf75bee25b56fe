"""What a learning curve says: its best epoch, its warmup, its patience. Searches, runs and old logs share this."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Mode = Literal["min", "max"]
Report = Mapping[str, float]

MODES: dict[str, Mode] = {"wer": "min", "cer": "min", "perplexity": "min", "loss": "min", "bleu": "max", "chrf": "max"}
_SYNONYMS = {"ppl": "perplexity", "lr": "learning_rate"}
_HELD_OUT = re.compile(r"^(eval|val|valid|validation|dev)[_/.-]")


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`eval/WER` is `wer`, and `ppl` is `perplexity`."""
    name = _HELD_OUT.sub("", name.lower())
    return _SYNONYMS.get(name, name)


def known_mode(metric: str) -> Mode | None:
    return MODES.get(plain_name(re.split(r"[_/.]", metric)[-1]))


def find_key(name: str, keys: Iterable[str]) -> str | None:
    """The key that `name` means: itself, or the one other spelling of it. None if there is none or several."""
    keys = list(keys)
    if name in keys:
        return name
    held_out = bool(_HELD_OUT.match(name.lower()))  # `eval_loss` must not settle for the training `loss`
    same = [
        key for key in keys if plain_name(key) == plain_name(name) and (not held_out or _HELD_OUT.match(key.lower()))
    ]
    return same[0] if len(same) == 1 else None


def lookup(report: Report, name: str) -> float | None:
    key = name if name in report else find_key(name, report)
    return None if key is None else report[key]


def perplexity(mean_loss: float) -> float:
    return math.inf if mean_loss >= 300 else math.exp(mean_loss)


def rates_of(reports: Sequence[Report]) -> list[float]:
    """The reported learning rates, or none if any epoch lacks a usable one."""
    key = find_key("learning_rate", reports[0]) if reports else None
    rates = [report.get(key, math.nan) for report in reports] if key else []
    return rates if all(0 <= rate < math.inf for rate in rates) else []


def rising_epochs(rates: Sequence[float]) -> int:
    """The length of the opening run of rising rates: the warmup, as far as reports show it."""
    count = 1
    while count < len(rates) and rates[count] > rates[count - 1]:
        count += 1
    return count if count > 1 else 0


@dataclass(frozen=True)
class Goal:
    """What counts as better, and when to give up. A value that is not finite is never the best."""

    metric: str
    mode: Mode
    patience: int = 0
    min_delta: float = 0.0
    warmup_aware: bool = True

    def cost(self, value: float) -> float:
        """The value turned so that lower is better."""
        if not math.isfinite(value):
            return math.inf
        return value if self.mode == "min" else -value

    def best_epoch(self, reports: Sequence[Report]) -> int | None:
        """The first epoch with the best value, counting from 1."""
        costs = [self.cost(report[self.metric]) for report in reports]
        return costs.index(min(costs)) + 1 if costs and min(costs) < math.inf else None

    def out_of_patience(self, reports: Sequence[Report]) -> bool:
        """Whether the last `patience` epochs, warmup aside, brought no gain of `min_delta`."""
        if not self.patience:
            return False
        cost_to_beat = math.inf
        last_gain = 0
        for epoch, report in enumerate(reports, 1):
            cost = self.cost(report[self.metric])
            gain = cost_to_beat - cost
            if gain > 0 and gain >= self.min_delta * (1 - 1e-9):  # a gain of just min_delta must survive rounding
                cost_to_beat = cost
                last_gain = epoch
        warmup = rising_epochs(rates_of(reports)) if self.warmup_aware else 0
        return len(reports) - max(last_gain, warmup) >= self.patience

    def patience_reason(self) -> str:
        unit = "epoch" if self.patience == 1 else "epochs"
        return f"no new best {self.metric} in {self.patience} {unit}"
