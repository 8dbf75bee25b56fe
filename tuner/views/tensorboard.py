"""Write TensorBoard curves and HParams, in one folder for each trial."""

import io
import json

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.summary.writer.record_writer import RecordWriter

from tuner.files import write_atomic
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial


class Curves:
    """Append new epochs to each trial's file, which TensorBoard follows. After a restart the file is replaced."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._written: dict[Trial, int] = {}
        """The number of epochs that each trial's file has."""

    def forget(self, trial: Trial) -> None:
        self._written.pop(trial, None)

    def write(self, trial: Trial) -> None:
        path = self.run.path / "tensorboard" / trial.name / "events.out.tfevents.tuner"
        is_new = trial not in self._written
        if trial.is_side_run or not (trial.reports or path.exists()):
            return
        events = self._opening(trial) if is_new else []
        for index in range(self._written.get(trial, 0), trial.epochs):
            events.append(_scalars(trial.reports[index], index + 1, trial.times[index]))
        if trial.has_ended and trial.value is not None:  # HParams shows a curve's last value, not its best
            events.append(_scalars({f"best_{self.run.spec.metric}": trial.value}, trial.epochs, trial.times[-1]))
        buffer = io.BytesIO()
        for event in events:
            RecordWriter(buffer).write(event.SerializeToString())
        if is_new:
            write_atomic(path, buffer.getvalue())
        else:
            with path.open("ab") as file:
                file.write(buffer.getvalue())
        self._written[trial] = trial.epochs

    def _opening(self, trial: Trial) -> list[Event]:
        began = trial.times[0] if trial.times else 0
        plain = {key: _hparam(value) for key, value in trial.params.items()}
        summary = hparams.hparams_pb(plain, trial_id=trial.name, start_time_secs=began)
        return [Event(wall_time=began, file_version="brain.Event:2"), Event(wall_time=began, summary=summary)]


def _hparam(value: object) -> object:
    is_plain = isinstance(value, bool | int | float) or (isinstance(value, str) and value.isprintable())
    return value if is_plain else json.dumps(value)


def _scalars(values: dict[str, float], step: int, time: float) -> Event:
    with np.errstate(over="ignore"):
        points = [Summary.Value(tag=name, simple_value=float(np.float32(value))) for name, value in values.items()]
    return Event(wall_time=time, step=step, summary=Summary(value=points))
