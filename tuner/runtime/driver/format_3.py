"""Let a program that format 3 cut off keep its folder, although that format's digest covered the config's secrets."""

import contextlib
import json
import tempfile
from pathlib import Path

from tuner.files import write_atomic
from tuner.record.folder import RunFolder, progress_file
from tuner.runtime.command.invocation import prepare
from tuner.runtime.job import Job
from tuner.runtime.protocol import Assignment


def renew_digests(job: Job, run: RunFolder) -> None:
    for trial in run.record.by_id.values():
        if trial.has_ended or not trial.epochs:  # the folder of a trial without epochs may be another config's
            continue
        path = progress_file(run.trial_dir(trial))
        seed = job.spec.search.seed if trial.seed is None else trial.seed
        with contextlib.suppress(OSError, ValueError), tempfile.TemporaryDirectory() as scratch:
            _, epochs = json.loads(path.read_bytes())
            assignment = Assignment(trial.id, trial.params, None)
            invocation = prepare(job, assignment, seed, Path(scratch, trial.name), Path(scratch))
            write_atomic(path, json.dumps([invocation.digest, epochs]))
