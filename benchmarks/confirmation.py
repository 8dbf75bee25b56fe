"""How often confirmation is right, and what it costs, in simulated searches whose truth is known."""

import argparse
import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tuner.record.record import Record
from tuner.search.budget import Ledger
from tuner.search.confirmation import Confirmer
from tuner.search.search import Search
from tuner.space.load import load_space

Run = Callable[[int, int], float]
"""Gives the metric of a config on a seed."""
_CONFIGS = 3
# The standard deviation of a run of the baseline, and of each searched config.
NOISES = {
    "equal": (1, 1, 1, 1),
    "a noisy baseline": (3, 1, 1, 1),
    "noisy challengers": (1, 3, 3, 3),
    "all different": (1, 2, 0.5, 3),
}


class Rates(NamedTuple):
    better: float
    replaced: float
    runs: float


def simulate(gain: float, noise: tuple[float, ...], settings: dict[str, int], searches: int, seed: int = 0) -> Rates:
    """Config 1 has the gain, in standard deviations of a run: the root mean square of its own and the baseline's."""
    truth = Counter({1: -gain * math.sqrt((noise[0] ** 2 + noise[1] ** 2) / 2)})
    random = np.random.default_rng(seed)

    def new_search() -> Run:
        luck = random.normal(0, 0.5, 100)  # what a seed does to all configs alike
        return lambda x, seed: 50 + truth[x] + luck[seed] + random.normal(0, noise[x])

    return _rates(new_search, settings, searches)


def simulate_counts(errors: float, settings: dict[str, int], searches: int, share: float = 1, seed: int = 0) -> Rates:
    """The metric is a Poisson count with this mean, so runs often tie. Config 1 makes this share of the errors."""
    random = np.random.default_rng(seed)
    return _rates(lambda: lambda x, seed: int(random.poisson(errors * (share if x == 1 else 1))), settings, searches)


def simulate_collapses(chance: float, settings: dict[str, int], searches: int, seed: int = 0) -> Rates:
    """No config has a gain, and each run has this chance of ending a hundred deviations worse."""
    random = np.random.default_rng(seed)
    return _rates(lambda: lambda x, seed: random.normal(50, 1) + 100 * (random.random() < chance), settings, searches)


def simulate_pilots(gain: float, pilot_noise: float, searches: int, seed: int = 0) -> Rates:
    """Under `trainings: auto`, pilots point to ten times the baseline's rate, where whole runs have this gain.

    Both arguments are in standard deviations of a whole run. The runs are counted in trainings, pilots included.
    """
    space = {"train": "f.py:train", "metric": "loss", "max_epochs": 1, "confirm": True, "pilot": {"scale": ["rows"]}}
    space |= {"config": {"lr": 1e-4, "rows": 16}, "search": {"trainings": "auto"}}
    spec = load_space(space | {"space": {"lr": {"type": "float", "low": 1e-6, "high": 1e-2, "log": True}}}).spec
    random = np.random.default_rng(seed)
    found = []
    for _ in range(searches):
        search = Search(spec, Record(spec.goal))
        while run := search.next():
            rate = run.params["lr"]
            if run.is_pilot:
                loss = 200 + 50 * math.log10(rate / 1e-3) ** 2 + random.normal(0, pilot_noise)
            else:
                loss = 100 - gain * (rate > 1e-4) + random.normal()
            search.report(run, {"loss": loss})
            search.finish(run)
        result, spent = Confirmer(spec, search.record).result(), Ledger(spec, search.record).trainings_spent()
        found.append((bool(result and result.verdict == "better"), bool(result and result.winner), spent.total))
    return Rates(*np.mean(found, axis=0))


def _rates(new_search: Callable[[], Run], settings: dict[str, int], searches: int) -> Rates:
    space = {"train": "f.py:train", "metric": "wer", "max_epochs": 1, "asha": False, "search": {"sampler": "grid"}}
    space |= {"config": {"x": 0}, "space": {"x": {"choices": list(range(1, _CONFIGS + 1))}}}
    spec = load_space(space | {"confirm": {"top": _CONFIGS} | settings if settings else True}).spec
    found = []
    for _ in range(searches):
        search = Search(spec, Record(spec.goal))
        run = new_search()
        while trial := search.next():
            search.report(trial, {"wer": run(trial.params["x"], trial.seed or 0)})
            search.finish(trial)
        if result := Confirmer(spec, search.record).result():  # there is none if no config beat the baseline
            found.append(result)
    return Rates(
        sum(one.verdict == "better" for one in found) / searches,
        sum(one.winner != 0 for one in found) / searches,
        sum(len(one.runs) for one in found) / searches,
    )


def _show(case: str, rates: Rates) -> None:
    print(f"{case}: better {rates.better:.1%}, replaced {rates.replaced:.1%}, {rates.runs:.1f} runs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=1000)
    options = parser.parse_args()
    for pilot_noise in (0.5, 1, 3, 8):
        for gain in (0, 2, 5):
            rates = simulate_pilots(gain, pilot_noise, options.searches, seed=gain)
            _show(f"trainings: auto, pilots with {pilot_noise} times the noise, gain {gain}", rates)
    for settings in ({}, {"seeds": 3, "max_seeds": 10}, {"seeds": 3}, {"seeds": 10}):
        is_sequential = not settings or "max_seeds" in settings
        for name, noise in NOISES.items() if is_sequential else [("equal", NOISES["equal"])]:
            for gain in (0, 2, 5) if is_sequential else (0, 2):
                rates = simulate(gain, noise, settings, options.searches, seed=gain)
                _show(f"confirm: {settings or True}, {name}, gain {gain}", rates)
    for settings in ({}, {"seeds": 2, "max_seeds": 10}):
        for errors, share in ((1, 1), (3, 1), (10, 1), (30, 1), (10, 0.5)):
            rates = simulate_counts(errors, settings, options.searches, share)
            _show(f"confirm: {settings or True}, {errors} errors, times {share}", rates)
    for chance in (0.1, 0.2, 0.3, 0.5):
        _show(f"confirm: True, {chance:.0%} of runs collapse", simulate_collapses(chance, {}, options.searches))


if __name__ == "__main__":
    main()
