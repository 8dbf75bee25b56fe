"""These open run folders as a driver does, but without Ray."""

from tests.helpers.searches import space_of
from tuner.checkpoints.retention import Retention
from tuner.record.folder import RunFolder
from tuner.record.warm_start import counted_trials, earlier_searches
from tuner.search.search import Search
from tuner.space.load import load_space


def begin(folder, **keys):
    space = load_space(space_of(**keys))
    folder.mkdir(exist_ok=True)
    run = RunFolder.begin(folder, space)
    retention = Retention(run)
    return run, retention, Search(run.spec, run.record, counted_trials(earlier_searches(space)), retention.is_stored)


def bowl(trial):
    return [(trial.params["x"] - 0.9) ** 2 + 1 / epoch for epoch in range(1, 5)]


class Driver:
    def __init__(self, folder, file=None, **keys):
        folder.mkdir(parents=True, exist_ok=True)
        self.run = RunFolder.begin(folder, load_space(file or space_of(asha=False, **keys)))
        self.notes = []
        self.retention = Retention(self.run, self.notes.append)
        self.search = Search(self.run.spec, self.run.record, is_stored=self.retention.is_stored)
        self.store = self.retention.store

    def save(self, name):
        (draft := self.run.path.parent / "draft").mkdir(exist_ok=True)
        (draft / "weights").write_text(name)
        self.store.put(draft, name)
        return name

    def train(self, name, wer):
        trial = self.search.next()
        self.search.report(trial, {"wer": wer}, self.save(name))
        self.search.finish(trial)


def contents_of(folder):
    """The bytes of each file, but for the lock's."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
