"""These are shared by the tests of logs."""

import json
import re

from tests.helpers.searches import space_of
from tests.helpers.training import schedule
from tuner.curves import lookup
from tuner.rates import rate_in
from tuner.reports.logs.epochs import KnownFormat
from tuner.reports.logs.parser import LogParser
from tuner.space.load import load_space


class Parsed:
    """Stands where the search would."""

    def __init__(self, metric="wer", max_epochs=3, pattern=None, known_format=None, command="run"):
        keys = {"train": None, "command": command, "output": {"pattern": pattern}, "mode": "min"}
        self.spec = load_space(space_of(metric=metric, max_epochs=max_epochs, **keys)).spec
        self.parser = LogParser(self.spec, self, known_format or KnownFormat())
        self.reports, self.rates, self.notes, self.rewinds, self._rate = [], [], "", 0, None

    def report(self, metrics, checkpoint):
        self._rate = rate_in(metrics) or self._rate
        if lookup(metrics, self.spec.metric) is not None:
            self.reports.append(metrics)
            self.rates.append(self._rate)

    def reread(self):
        self.reports, self.rates = [], []
        self.rewinds += 1

    def note(self, kind, text):
        self.notes += f"{text}\n"

    def feed(self, text, size=97):
        data = text.encode()
        for start in range(0, len(data), size):
            self.parser.feed_output(1, data[start : start + size])
        return self

    def end(self):
        self.parser.close(has_ended_well=True)
        return self

    @property
    def curve(self):
        return [lookup(report, self.spec.metric) for report in self.reports]

    @property
    def pattern(self):
        return re.search("`output.pattern: '(.*?)'`", self.notes)[1]


def logged(every, lag=1, total=1000, **keys):
    rates = schedule(total, **{"schedule": "wsd", "learning_rate": 3.21e-4, "warmup_steps": 137} | keys)
    return {step: rates.rate(max(0, step - lag)) for step in range(every, total + 1, every)}


def write_state(tmp_path, rows, **facts):
    (tmp_path / "a.json").write_text(json.dumps({"log_history": rows} | facts))


def space_from(cli, tmp_path, *flags):
    out = cli("inspect", "a.json", "--space", "s.yaml", *flags)[1]
    return load_space(tmp_path / "s.yaml").spec, out
