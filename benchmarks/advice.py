"""How often each piece of the report's advice is wrong, in simulated searches whose truth is known."""

import argparse
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.record.record import Record
from tuner.search.search import Search
from tuner.space.load import load_space
from tuner.views.report.advice import advise
from tuner.views.report.analysis import Surface

_KEYS = ["a", "b", "c", "d"]
_EPOCHS = 4
_UPDATES = 50  # an epoch
_LIMIT = 1.0  # of clipping


class Truth(NamedTuple):
    """A bowl in each parameter, whose bottom may lie outside the range of 0 to 1."""

    steepness: np.ndarray
    bottom: np.ndarray
    noise: float
    usual_norm: float
    """Of the gradient, which has spikes."""

    @classmethod
    def drawn(cls, random: np.random.Generator) -> "Truth":
        steepness = 10 ** random.uniform(0, 1, len(_KEYS)) * (random.random(len(_KEYS)) > 0.3)
        bottom = random.uniform(-0.4, 1.4, len(_KEYS))
        return cls(steepness, bottom, 10 ** random.uniform(-1.5, -0.3), 10 ** random.uniform(-1.5, 0.5))

    def cost(self, point: np.ndarray) -> float:
        return float(10 + self.steepness @ (point - self.bottom) ** 2)

    def matters(self, index: int) -> bool:
        """Whether its range holds a difference of two standard deviations of a run."""
        costs = self.steepness[index] * (np.linspace(0, 1, 21) - self.bottom[index]) ** 2
        return bool(np.ptp(costs) > 2 * self.noise)

    def is_better_beyond(self, index: int, end: int) -> bool:
        return bool(self.steepness[index] > 0 and (self.bottom[index] > 1 if end else self.bottom[index] < 0))


def searched(truth: Truth, trials: int, random: np.random.Generator) -> tuple[RunFolder, dict[int, bool]]:
    """With whether each trial was ever clipped."""
    space = {"train": "f.py:train", "metric": "wer", "max_epochs": _EPOCHS}
    space |= {"config": dict.fromkeys(_KEYS, 0.5) | {"grad_clip": _LIMIT}}
    space |= {"space": {key: {"type": "float", "low": 0, "high": 1} for key in _KEYS}}
    spec = load_space(space | {"search": {"trials": trials, "seed": int(random.integers(2**31))}}).spec
    search = Search(spec, Record(spec.goal))
    tells_share = random.random() < 0.5  # as the built-in tasks do. Others log one update's norm
    was_clipped = {}
    while trial := search.next():
        final = truth.cost(np.array([trial.params[key] for key in _KEYS])) + random.normal(0, truth.noise)
        norms = truth.usual_norm * random.lognormal(0, 0.6, (_EPOCHS, _UPDATES))
        was_clipped[trial.number] = bool((norms > _LIMIT).any())
        for epoch, row in enumerate(norms, 1):
            early = (3 + random.normal(0, 2 * truth.noise)) * (1 / epoch - 1 / _EPOCHS)
            clipping = {"clipped_share": (row > _LIMIT).mean()} if tells_share else {"grad_norm": row[-1]}
            if not search.report(trial, {"wer": final + early} | clipping).goes_on:
                break
        else:
            search.finish(trial)
    return RunFolder(Path("run"), spec, search.record, Path(), "simulated"), was_clipped


def judged(truth: Truth, run: RunFolder, was_clipped: dict[int, bool]) -> Counter[tuple[str, bool]]:
    """How often each kind of advice was right, and how often wrong."""
    winner = run.record.trials[summarize(run).best.trial]
    counts: Counter[tuple[str, bool]] = Counter()
    for text, _ in advise(run, winner, Surface(run)):
        for index, key in enumerate(_KEYS):
            if text.startswith(f"{key} made no difference"):
                counts["no effect", not truth.matters(index)] += 1
            elif text.startswith(f"The best {key},"):
                counts["an edge", truth.is_better_beyond(index, round(winner.params[key]))] += 1
        if text.startswith("Clipping was never"):
            counts["never clipped", not was_clipped[winner.number]] += 1
    return counts


def simulate(searches: int, trials: int, seed: int) -> Counter[tuple[str, bool]]:
    random = np.random.default_rng(seed)
    counts: Counter[tuple[str, bool]] = Counter()
    for _ in range(searches):
        truth = Truth.drawn(random)
        counts += judged(truth, *searched(truth, trials, random))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for trials in (16, 40):
        counts = simulate(options.searches, trials, options.seed)
        for kind in sorted({kind for kind, _ in counts}):
            given = counts[kind, True] + counts[kind, False]
            print(
                f"{trials} trials, {kind}: given {given} times, wrong in {counts[kind, False] / given:.0%}", flush=True
            )


if __name__ == "__main__":
    main()
