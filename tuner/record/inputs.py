"""Check that the user's code and data are what earlier trials had, by the fingerprints in `inputs.json`.

They are what the config, the command and the code name, and what trials are seen to import and read.
A config also names the files that its trials write. Those are told apart by changing while the first trials run.
"""

import contextlib
import glob
import os
import time
from collections.abc import Iterable
from pathlib import Path

from tuner import fingerprints
from tuner.files import strict_json, write_atomic
from tuner.fingerprints import Fingerprints
from tuner.record.closure import Closure
from tuner.record.events import Ended, Started, TrialEvent
from tuner.record.folder import INPUTS_FILE
from tuner.record.migrations.inputs import read_inputs
from tuner.record.record import Record
from tuner.record.sources import InputFinder, read_module
from tuner.record.trial import Trial
from tuner.space.load import Space

_RECORDINGS = "the recordings"
_HEARTBEAT_SECONDS = 1
_LAST_WRITES_SECONDS = 5  # for which the trials of a killed driver may live on
_NEW_BYTES = 2**28  # that are read at once, while trials wait for the driver
_SHARE_OF_TIME = 0.02  # the most of the driver's that looking at the data may take


class Inputs:
    def __init__(
        self, space: Space, out: Path, recordings: Iterable[Path] = (), bleu_tokenizer: str | None = None
    ) -> None:
        """Take the fingerprints. `recordings` are the files that a built-in task's manifests name."""
        closure = Closure(space.function)
        sources = InputFinder(space, out, closure.texts, closure.modules)
        self._space = space
        self._file = out.absolute() / INPUTS_FILE
        self._function = closure.digests | ({"BLEU's tokenizer": bleu_tokenizer} if bleu_tokenizer else {})
        self._out = out.absolute()
        self._skipped = sources.skipped
        earlier = read_inputs(self._file, space)
        only_seen = [name for name in earlier["code"] if name not in sources.code]
        self._code = {name: self._digest_of(name) for name in only_seen if self._path_of(name).is_file()} | sources.code
        self._code_stamps = self._stamps_of_code()
        self._recordings = {os.path.relpath(path, space.folder): path for path in recordings}
        names = [*sources.data, *earlier["data"], *([_RECORDINGS] if self._recordings else [])]
        self._data = {name: fingerprints.take(files) for name in names if (files := self._files_of(name))}
        self._written: set[str] = set(earlier["written"])
        """The files that a program has been seen to write, in its own copy or for real."""
        self._named = {*sources.code, *sources.data, _RECORDINGS}
        self._outputs: dict[str, list[str]] = {}
        """The files that trials have written, by the named path that holds them."""
        self._settled: set[str] = set()
        """The named paths that have been watched through a whole trial, which overwrote nothing in them."""
        self._started: set[Trial] = set()
        self._changed_data: list[str] = []
        self._touched_at = self._data_due = 0.0

    def _files_of(self, name: str) -> dict[str, Path]:
        if name == _RECORDINGS:
            return self._recordings
        path = self._path_of(name)
        files = fingerprints.data_files(path)
        if glob.has_magic(name) and not path.exists():
            found = glob.glob(os.path.expanduser(name), root_dir=self._space.folder, recursive=True)
            files = {file: self._path_of(file) for file in found if self._may_be_an_input(self._path_of(file))}
        return {file: path for file, path in files.items() if path.suffix != ".py"}  # which are compared as code

    def _path_of(self, name: str) -> Path:
        return self._space.folder / os.path.expanduser(name)

    def _may_be_an_input(self, path: Path) -> bool:
        is_compared_by_key = os.path.realpath(path) in self._skipped
        return path.is_file() and not (is_compared_by_key or path.is_relative_to(self._out))

    def _digest_of(self, name: str) -> str:
        return read_module(self._path_of(name), bool(self._space.spec.command))[0]

    def add(self, files: list[str], patterns: list[str], outputs: list[str]) -> None:
        """Fingerprint what a trial has been seen to import, read or look for, unless that is known or its output."""
        self._written.update(outputs)
        known = {*self._code, *self._data, *(_joined(name, file) for name in self._data for file in self._data[name])}
        new = [name for name in files if name not in known and not _is_hidden(name)]
        new = [name for name in new if self._may_be_an_input(self._path_of(name))]
        code = [name for name in new if name.endswith(".py")]
        data = fingerprints.take({name: self._path_of(name) for name in new if name not in code}, _NEW_BYTES)
        patterns = [name for name in patterns if name not in known and name.strip("*/")]
        self._code |= {name: self._digest_of(name) for name in code}
        self._code_stamps |= fingerprints.take({name: self._path_of(name) for name in code}, read_bytes=0)
        self._data |= {name: {"": fingerprint} for name, fingerprint in data.items()}
        self._data |= {name: fingerprints.take(self._files_of(name), _NEW_BYTES) for name in patterns}
        if new or patterns or outputs:
            self._save(is_running=True)

    def _stamps_of_code(self) -> Fingerprints:
        return fingerprints.take({name: self._path_of(name) for name in self._code}, read_bytes=0)

    def changed_code(self, folder: Path) -> list[str]:
        """Describe what differs from the code that the search in this folder had."""
        earlier = read_inputs(folder / INPUTS_FILE, self._space, self._code)
        then, now = earlier["code"] | earlier["function"], self._code | self._function
        return sorted(name for name in then.keys() & now.keys() if then[name] != now[name])

    def changed_data(self, folder: Path) -> list[str]:
        """Name the files that differ from those that the search in this folder had."""
        earlier = read_inputs(folder / INPUTS_FILE, self._space, self._data)
        self._outputs = earlier["outputs"]
        self._settled = set(earlier["settled"]) & self._data.keys()
        was_killed_at = (folder / INPUTS_FILE).stat().st_mtime if earlier["is_running"] else 0
        changed = []
        for name in earlier["data"].keys() & self._data.keys():
            now = self._data[name]
            for file in self._differing(name, fingerprints.from_json(earlier["data"][name]), now):
                modified = now[file].modified / 1e9 if file in now else was_killed_at
                is_new = file not in earlier["data"][name]
                was_running = was_killed_at and modified < was_killed_at + _LAST_WRITES_SECONDS
                if was_running and self._may_be_written(name, is_new):
                    self._outputs.setdefault(name, []).append(file)
                else:
                    changed.append(_joined(name, file))
        return sorted(changed)

    def _differing(self, name: str, before: Fingerprints, now: Fingerprints) -> list[str]:
        outputs = set(self._outputs.get(name, []))
        differing = fingerprints.differing(before, now)
        return [file for file in differing if file not in outputs and _joined(name, file) not in self._written]

    def _may_be_written(self, name: str, is_new: bool) -> bool:
        """Whether a change below this path, while trials run, may be their own doing."""
        return not self._space.spec.task and (is_new or name not in self._settled)

    def begin(self, record: Record) -> None:
        """Keep the fingerprints as those of this search, whose trials are about to run."""
        if not record.trials:
            self._settled.clear()
            self._written.clear()
            self._code = {name: digest for name, digest in self._code.items() if name in self._named}
            self._data = {name: files for name, files in self._data.items() if name in self._named}
            self._code_stamps = self._stamps_of_code()
        record.listeners.append(self._on_event)
        self._save(is_running=True)

    def _on_event(self, trial: Trial, event: TrialEvent) -> None:
        if isinstance(event, Started):
            self._started.add(trial)
        has_run_whole = isinstance(event, Ended) and trial.is_finished and trial in self._started and trial.is_full_size
        if has_run_whole and self._data.keys() - self._settled:
            self._look_at_data()
            self._settled.update(name for name in self._data if not self._is_written_over(name))
            self._save(is_running=True)

    def _is_written_over(self, name: str) -> bool:
        """Whether trials overwrote a file below this path, and so may overwrite any. Adding a cache is not that."""
        return any(file in self._data[name] for file in self._outputs.get(name, []))

    def tick(self) -> None:
        """Leave the time at which the driver was last alive, should it be killed."""
        if time.monotonic() - self._touched_at > _HEARTBEAT_SECONDS:
            self._touched_at = time.monotonic()
            with contextlib.suppress(OSError):
                os.utime(self._file)

    def changed_meanwhile(self) -> list[str]:
        """Name the code and data that have changed while this driver ran. It is quick enough for every trial."""
        stamps = self._stamps_of_code()
        touched = [name for name in fingerprints.differing(self._code_stamps, stamps) if name in stamps]
        changed = [name for name in touched if self._digest_of(name) != self._code[name]]
        if not changed:
            self._code_stamps = stamps
        if (began := time.monotonic()) > self._data_due:
            self._changed_data = self._look_at_data()
            self._data_due = time.monotonic() + (time.monotonic() - began) / _SHARE_OF_TIME
        return changed + self._changed_data

    def _look_at_data(self) -> list[str]:
        """Note what trials have written, and name what else has changed."""
        changed = []
        for name, before in self._data.items():
            files = self._files_of(name)  # if all are gone, a trial that needs them fails by itself
            touched = self._differing(name, before, fingerprints.take(files, read_bytes=0)) if files else []
            read = fingerprints.take({file: files[file] for file in touched if file in files and file in before})
            for file in touched:
                if file in read and read[file].matches(before[file]):
                    before[file] = read[file]
                elif self._may_be_written(name, is_new=file not in before):
                    self._outputs.setdefault(name, []).append(file)
                else:
                    changed.append(_joined(name, file))
        return changed

    def end(self) -> None:
        """Note that no trial runs any more, so that whatever changes from now on is not taken for their output."""
        self._look_at_data()
        self._save(is_running=False)

    def _save(self, is_running: bool) -> None:
        facts = {"code": self._code, "function": self._function, "data": self._data, "outputs": self._outputs}
        state = {"settled": sorted(self._settled), "written": sorted(self._written), "is_running": is_running}
        write_atomic(self._file, strict_json(facts | state, indent=None))


def _joined(name: str, file: str) -> str:
    is_a_pattern = bool(file) and glob.has_magic(name)
    return file if name == _RECORDINGS or is_a_pattern else os.path.normpath(os.path.join(name, file))


def _is_hidden(name: str) -> bool:
    """Whether a file is a tool's or holds secrets, as those in `.git` and `.env` do."""
    return not os.path.isabs(name) and any(part.startswith(".") for part in Path(name).parts)
