"""Run searches of a made-up training whose loss is a bowl over the log of the rate."""

import math
import random

from tests.helpers.searches import space_of
from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.search.search import Search
from tuner.space.load import load_space
from tuner.trainers.past_runs import read_past_runs
from tuner.views.status import Status
from tuner.views.steps import next_steps

RATE = {"type": "float", "low": 1e-6, "high": 0.1, "log": True}


def bowl(rate, bottom):
    return 2 + 0.3 * math.log10(rate / bottom) ** 2


class RateSearch:
    """A search under `trainings: auto`, whose baseline has the rate 1e-4. Seeds move a run by `noise`."""

    def __init__(self, folder, best=1e-3, best_of_pilots=None, noise=0.005, **keys):
        self.best, self.best_of_pilots, self.noise = best, best_of_pilots or best, noise
        self.folder = folder
        usual = {"metric": "loss", "config": {"lr": 1e-4, "rows": 1600}, "space": {"lr": RATE}}
        usual |= {"pilot": {"scale": ["rows"]}, "confirm": True}
        self._keys = usual | keys | {"search": {"trainings": "auto"} | keys.get("search", {})}
        self.resume()

    def resume(self):
        self.folder.mkdir(exist_ok=True)
        self.run = RunFolder.begin(self.folder, load_space(space_of(**self._keys)))
        self.record = self.run.record
        self.search = Search(self.run.spec, self.record, past_runs=read_past_runs(self.run.spec, self.folder))

    def reports(self, run):
        rate = run.params["lr"]
        end = bowl(rate, self.best_of_pilots) + 1 if run.is_pilot else bowl(rate, self.best)
        luck = random.Random(f"{run.seed} {rate}").gauss(0, self.noise)
        return [{"loss": end + luck + 0.1 * epochs_left} for epochs_left in (3, 2, 1, 0)]

    def train(self, run):
        for report in self.reports(run)[run.epochs :]:
            if not self.search.report(run, report).goes_on:
                return
        self.search.finish(run)

    def finish(self):
        while run := self.search.next():
            self.train(run)
        return summarize(self.run)

    @property
    def steps(self):
        """What the user is told to do next, each with the words of its commands."""
        return {step.text: step.commands for step in next_steps(self.run, Status.at_the_end(self.run))}
