"""`tuner.run` of a dict has no file to name its run folder after, so searches of several functions share one name."""

import itertools
from collections.abc import Callable
from pathlib import Path

from tuner.lock import is_locked, locked
from tuner.record import comparable
from tuner.record.folder import RUN_FILE, RunFolder
from tuner.record.inputs import Inputs
from tuner.space.load import Space


def make_room(out: Path, space: Space, inputs: Inputs, say: Callable[[str], None]) -> None:
    """Move another function's search from `out` to a numbered folder, and bring this one's back if it is in one.

    So `out` always holds the search that was last asked for, and none is lost.
    """

    def is_of_this_function(folder: Path) -> bool:
        earlier = RunFolder.unread(folder).given
        is_alike = (earlier.train, earlier.command) == (space.spec.train, space.spec.hidden().command)
        return is_alike and not inputs.changed_code(folder)

    if not (out / RUN_FILE).exists():
        return
    with locked(out):
        if is_of_this_function(out):
            return
        numbered = sorted(path.parent for path in out.parent.glob(f"{out.name}-[0-9]*/{RUN_FILE}"))
        own = next((folder for folder in numbered if not is_locked(folder) and is_of_this_function(folder)), None)
        if own is None and comparable.is_a_repair(RunFolder.read(out).record):
            return
        names = (out.with_name(f"{out.name}-{number}") for number in itertools.count(1))
        aside = out.rename(next(name for name in names if not name.exists()))
        say(f"Note: {out} held the search of another function. That is now in {aside}.")
        if own:
            own.rename(out)
