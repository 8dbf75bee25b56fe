"""Everywhere that a running program's figures may turn up, each read as often as it is worth."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

import tuner.hearing
from tuner.hearing.listener import Listener
from tuner.hearing.logged import TENSORBOARD, EventFiles, HookFile
from tuner.hearing.names import words_for
from tuner.runtime.command.invocation import Invocation
from tuner.runtime.command.tail import Tail
from tuner.space.spec import OutputSettings, Spec

_HOOKS = Path(tuner.hearing.__file__).parent / "hooks"
_POLL_SECONDS = 0.1
_WALK_SECONDS = 2  # between looks for new event files


class Sources:
    def __init__(self, spec: Spec, invocation: Invocation, listener: Listener, private: Path) -> None:
        self.listener = listener
        self._words = [word for name in (spec.metric, *spec.side_metrics) for word in words_for(name)]
        self._tail = Tail(invocation.output_file) if invocation.output_file else None
        # Whoever sets `output` has said where the reports are.
        self._hook_file = HookFile(private / "logged") if spec.output == OutputSettings() else None
        self._event_files = EventFiles(invocation.trial_dir)
        self._polled_at = self._walked_at = time.monotonic()

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """They have Python run our `sitecustomize` as it starts."""
        paths = os.pathsep.join(filter(None, [str(_HOOKS), environment.get("PYTHONPATH")]))
        return {"PYTHONPATH": paths, "TUNER_HOOK_FILE": str(self._hook_file.path) if self._hook_file else ""}

    def on_output(self, stream: int, data: bytes) -> None:
        if not self._tail:
            self.listener.hear_output(stream, data)

    def poll(self, is_last: bool = False) -> None:
        now = time.monotonic()
        if now < self._polled_at + _POLL_SECONDS and not is_last:
            return
        self._polled_at = now
        if self._tail:
            for data in self._tail.read():
                self.listener.hear_output(self._tail, data)
        if self._hook_file is None:
            return
        self.listener.hear_entries(self._hook_file.read(self._words))
        is_heard = self.listener.readings[TENSORBOARD].candidates
        if (is_last or now > self._walked_at + _WALK_SECONDS) and not is_heard:
            self.listener.hear_entries(self._event_files.read())
            self._walked_at = time.monotonic()

    def close(self, has_ended_well: bool) -> None:
        self.poll(is_last=True)
        self.listener.close(has_ended_well)
