"""Show one search, or several side by side, for `tuner status`."""

import sys
from pathlib import Path

from tuner.files import strict_json
from tuner.lock import is_locked
from tuner.record.folder import RunFolder
from tuner.views.status import Status
from tuner.views.terminal import Terminal


def show_status(runs: list[Path], as_json: bool) -> None:
    for run in runs:
        folder = RunFolder.read(run)
        found = Status.of(folder, is_locked(run))
        if as_json:
            sys.stdout.write(strict_json(found.as_json()))
        else:
            Terminal().status(folder, found)
