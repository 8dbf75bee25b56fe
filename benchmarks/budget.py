"""Whether `search.trainings` holds in searches with workers, faults and resumes, and how right the time left is."""

import argparse
import math
import random
import statistics
from dataclasses import dataclass, field
from typing import Any

from tuner.record.record import Record
from tuner.record.trial import Trial
from tuner.search.budget import Ledger
from tuner.search.search import Search
from tuner.space.load import load_space
from tuner.views.time_left import seconds_left

_EPOCH_SECONDS = 10
_START_SECONDS = 30  # of a driver's workers


@dataclass
class History:
    """One simulated search. It counts the epochs itself, apart from the record."""

    search: Search
    epochs: int = 0
    seconds: float = 0
    estimates: list[tuple[float, float]] = field(default_factory=list)
    """Each is the time at which it was made, and the time at which it expected the end."""

    @property
    def overrun(self) -> float:
        spec = self.search.spec
        return max(0, self.epochs - (spec.search.trainings or math.inf) * spec.max_epochs)

    @property
    def miscount(self) -> int:
        spec = self.search.spec
        return abs(self.epochs - round(Ledger(spec, self.search.record).trainings_spent().total * spec.max_epochs))


def _space(draw: random.Random) -> dict[str, Any]:
    return {
        "train": "f.py:train",
        "metric": "wer",
        "max_epochs": draw.choice([1, 2, 3, 4, 6, 8]),
        "config": draw.choice([{"lr": 1e-4, "x": 0.3}] * 3 + [{}]),
        "space": {
            "lr": {"type": "float", "low": 1e-5, "high": 1e-1, "log": True},
            "x": {"type": "float", "low": 0, "high": 1},
        },
        "asha": draw.random() < 0.8,
        "patience": draw.choice([0, 2]),
        "confirm": draw.choice([False, True, True, {"top": 1, "seeds": 2}, {"top": 2, "seeds": 2, "max_seeds": 4}]),
        "search": {
            "trainings": draw.choice([1, 1.5, 2.7, 3, 5, 8, 8, 12]),
            "sampler": draw.choice(["auto", "random", "random"]),
            "seed": draw.randrange(1000),
        },
    }


def live(seed: int, faults: float = 0.04, **keys: Any) -> History:
    """Run a search whose settings are drawn by the seed. `faults` is each fault's chance in an epoch."""
    draw = random.Random(seed)
    spec = load_space(_space(draw) | keys).spec
    record = Record(spec.goal)
    history = History(Search(spec, record))
    record.clock = lambda: history.seconds
    workers = draw.choice([1, 2, 4, 8])
    saves_every, can_resume = draw.choice([(1, True), (1, True), (2, True), (1, False), (0, False)])
    running: list[Trial] = []
    cold_start = _START_SECONDS
    while True:
        search = history.search
        while len(running) < workers and (started := search.next()):
            if started.epochs and not can_resume:
                search.rewind(started, 0)
            running.append(started)
        if not running:
            return history
        if (left := seconds_left(spec, record)) is not None:
            history.estimates.append((history.seconds, history.seconds + left))
        history.seconds += cold_start + _EPOCH_SECONDS
        cold_start = 0
        for trial in draw.sample(running, len(running)):
            if draw.random() < faults:
                search.lose(trial, "its node went")
            elif draw.random() < faults / 2:
                search.fail(trial, "it raised")
            else:
                goes_on = True
                if trial.epochs < spec.max_epochs:
                    history.epochs += 1
                    saves = saves_every and (trial.epochs + 1) % saves_every == 0
                    wer = math.nan if draw.random() < faults / 2 else _wer(trial, draw)
                    goes_on = search.report(
                        trial, {"wer": wer}, f"c{history.epochs}" if saves else None, can_resume
                    ).goes_on
                if goes_on and trial.epochs == spec.max_epochs:
                    search.finish(trial)
        running = [trial for trial in running if trial.state == "running"]
        if draw.random() < faults:  # the driver is killed, and the same command goes on
            record.cut_off()
            history.search = Search(spec, record)
            running = []


def _wer(trial: Trial, draw: random.Random) -> float:
    distance = (math.log10(trial.params["lr"]) + 2.5) ** 2 + (trial.params["x"] - 0.6) ** 2
    return 20 + 3 * distance + 30 / (trial.epochs + 1) + draw.gauss(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=1000)
    options = parser.parse_args()
    histories = [live(seed) for seed in range(options.histories)]
    print(f"Epochs beyond the limit: {sum(history.overrun for history in histories):g}", end=". ")
    print(f"Epochs that the summary miscounts: {sum(history.miscount for history in histories)}", end=". ")
    print(f"Epochs trained: {sum(history.epochs for history in histories):,}")
    keys = {"max_epochs": 8, "config": {"lr": 1e-4, "x": 0.3}, "asha": True, "confirm": True}
    for budget in ({"trainings": 8}, {"trials": 16}):
        calm = [live(seed, 0, **keys, search=budget | {"seed": seed}) for seed in range(options.histories // 10)]
        for name, place in (("first", 0), ("halfway", 0.5)):
            made = [(history.estimates[int(place * len(history.estimates))], history.seconds) for history in calm]
            errors = [abs(expected - end) / (end - at) for (at, expected), end in made]
            worst = statistics.quantiles(errors, n=10)[-1]
            print(f"{budget}, the {name} time left is off by {statistics.median(errors):.0%}; 1 in 10 by {worst:.0%}")


if __name__ == "__main__":
    main()
