"""Poll every source in which a running program's metrics may turn up."""

import collections
import contextlib
import dataclasses
import json
import os
import time
from pathlib import Path

from tuner.hooks import loggers
from tuner.hooks.files.overlay import Overlay
from tuner.hooks.files.paths import USES_JOURNAL
from tuner.reports.logs.line import words_for
from tuner.reports.logs.logged import TENSORBOARD, EventFiles, HookFile
from tuner.reports.logs.parser import LogParser
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.protocol import Used
from tuner.space.spec import Spec

_POLL_SECONDS = 0.1
_WALK_SECONDS = 2  # between searches for new event files
_LARGE_BYTES = 2**20  # such a file is only ever appended to


class Sources:
    def __init__(self, spec: Spec, invocation: Invocation, parser: LogParser, brief_file: Path) -> None:
        private = brief_file.parent
        self.parser = parser
        self._words = [word for name in (spec.metric, *spec.side_metrics) for word in words_for(name)]
        self._invocation = invocation
        self._tail = Tail(self._output_file()) if invocation.output_file else None
        brief_file.write_text(json.dumps(dataclasses.asdict(invocation.brief)))
        (private / loggers.JOURNAL).unlink(missing_ok=True)  # an earlier side run's
        self._hook_file = HookFile(private / loggers.JOURNAL) if invocation.brief.reports else None
        self._uses = Tail(private / USES_JOURNAL)
        self._part_of_a_line = b""
        self._event_files = EventFiles(invocation.trial_dir)
        collections.deque(self._event_files.read(), maxlen=0)  # skip an earlier attempt's
        self._polled_at = self._walked_at = time.monotonic()

    def _output_file(self) -> Path:
        """Return where `output.file` lies for this trial, which may have a version of its own."""
        brief = self._invocation.brief
        view = Overlay(brief.project, str(self._invocation.trial_dir), brief.began)
        return Path(view.find(os.path.realpath(str(self._invocation.output_file))))

    @property
    def has_run_python(self) -> bool:
        return self._uses.path.exists()

    def new_uses(self) -> Used:
        """Return what the program's hook has listed since the last call."""
        *lines, self._part_of_a_line = b"".join([self._part_of_a_line, *self._uses.read()]).split(b"\n")
        rows = [json.loads(line) for line in lines]
        by_kind = collections.defaultdict(list)
        for kind, path in rows:
            by_kind[kind].append(path)
        return Used(by_kind["file"], by_kind["pattern"], by_kind["output"])

    def on_output(self, stream: int, data: bytes) -> None:
        if not self._tail:
            self.parser.feed_output(stream, data)

    def poll(self, is_last: bool = False) -> None:
        now = time.monotonic()
        if now < self._polled_at + _POLL_SECONDS and not is_last:
            return
        self._polled_at = now
        if self._tail:
            self._tail.move_to(self._output_file())
            for data in self._tail.read():
                self.parser.feed_output(self._tail, data)
        if self._hook_file is None:
            return
        self.parser.feed_entries(self._hook_file.read(self._words))
        has_figures = self.parser.finders[TENSORBOARD].candidates
        if (is_last or now > self._walked_at + _WALK_SECONDS) and not has_figures:
            self.parser.feed_entries(self._event_files.read())
            self._walked_at = time.monotonic()

    def close(self, has_ended_well: bool, is_whole: bool) -> None:
        self.poll(is_last=True)
        self.parser.close(has_ended_well, is_whole)


class Tail:
    """A reader of what is new in a file that a program appends to, or writes again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size = 0
        self._modified_at = 0
        self._seen = b""
        """What the file held when it was last read whole."""
        self._is_earlier = False
        self.read()
        self._is_earlier = bool(self._seen)  # an earlier trial's

    def move_to(self, path: Path) -> None:
        """Go on in the trial's own version of the file, which a copy for appending has begun with the same lines."""
        if path == self.path:
            return
        self.path = path
        with contextlib.suppress(OSError):
            status = path.stat()
            if status.st_size == self._size and status.st_mtime_ns != self._modified_at:  # so it is written anew
                self._seen, self._size = b"", 0

    def read(self) -> list[bytes]:
        """Return what is new since the last call, as pieces for `LogParser.feed_output`."""
        try:
            status = self.path.stat()
            # Once only its end is read, `_seen` cannot tell what is new, so only a new size counts.
            is_read_by_size = len(self._seen) < self._size
            if status.st_size == self._size and (is_read_by_size or status.st_mtime_ns == self._modified_at):
                return []
            if _LARGE_BYTES < self._size < status.st_size:
                return [self._appended(status.st_size)]
            data = self.path.read_bytes()
        except OSError:
            return []
        self._size = len(data)
        self._modified_at = status.st_mtime_ns
        if data == self._seen:
            pieces = []
        elif data.startswith(self._seen):
            pieces = [data[len(self._seen) :]]
        elif self._seen.startswith(data) and not self._is_earlier:  # caught while the same lines are written again
            return []
        else:
            pieces = [b"", data]
        self._seen = data
        self._is_earlier = False
        return pieces

    def _appended(self, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self._size)
            data = file.read(size - self._size)
        self._size = size
        self._is_earlier = False
        return data
