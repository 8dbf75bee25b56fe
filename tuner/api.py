"""`tuner.run` and `tuner.load_best`. What they need is imported when they are called."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.result import Result
from tuner.run import Options, run_search


def run(
    space: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    dashboard: bool = True,
    quiet: bool = False,
    verbose: bool = False,
    accept_changes: bool = False,
) -> Result:
    """Search, or go on with the search that `out` holds.

    `space` is a space file, or a dict of the same keys in which `train` may be the function itself.
    `overrides` maps dotted keys to values, as `--set` does. `out` defaults to `runs/<file stem>`, or `runs/search`.
    `verbose` shows Ray's own output, each decision and each trial's traceback.
    `accept_changes` goes on although the code or the data has changed since the earlier trials.
    Raises InputError for bad input, before any trial starts. `best` is None if no trial gave a result.
    """
    options = Options(
        out=out,
        trials=trials,
        overrides=overrides,
        address=address,
        dashboard=dashboard,
        quiet=quiet,
        verbose=verbose,
        accept_changes=accept_changes,
    )
    return run_search(space, options)


def load_best(run_dir: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the whole config of the best trial. It is read from the record, so it is what `tuner status` shows."""
    from tuner.record.folder import BEST_CONFIG, RUN_FILE, RunFolder, check_format, with_current_paths
    from tuner.space.document import Document

    folder = Path(run_dir)
    has_record = (folder / RUN_FILE).is_file() and RunFolder.unread(folder).events.is_file()
    if (folder / BEST_CONFIG).is_file() and not has_record:  # only the config was taken to production
        check_format(folder)
        return with_current_paths(Document.read(folder / BEST_CONFIG).data, folder)
    from tuner.search.outcome import summarize

    result = summarize(RunFolder.read(folder))
    if result.best is None:
        raise InputError(f"{folder} has no best config. {result.conclusion}")
    return result.best.config
