"""Define `tuner.run`, `load_best` and `load_result`. Each imports what it needs only when it is called."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tuner.errors import InputError
from tuner.result import Result
from tuner.run import Options, run_search


def run(
    space: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    trainings: float | Literal["auto"] | None = None,
    trials: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    dashboard: bool = True,
    quiet: bool = False,
    verbose: bool = False,
    accept_changes: bool = False,
) -> Result:
    """Run a search, or resume the search that `out` holds.

    Args:
        space: The path of a space file, or a dict of the same keys in which `train` may be the function itself.
        out: The run folder. It defaults to `runs/<file stem>`, or to `runs/search` for a dict.
        trainings: The most to spend in all, in whole trainings, or `auto`. It overrides `search.trainings`.
        trials: The total number of trials, earlier ones included. It overrides `search.trials`.
        overrides: New values for keys of the space file, by dotted key, as `--set` gives them.
        address: The Ray cluster to join. It defaults to `RAY_ADDRESS`, and without that Ray runs locally.
        dashboard: Whether to start the live page and the Ray dashboard.
        quiet: Whether to hide the progress and the closing summary.
        verbose: Whether to show Ray's own output, each decision and each trial's traceback.
        accept_changes: Whether to resume although the code or the data has changed since the earlier trials.

    Returns:
        The result of the search. Its `best` is None if no trial gave a result.

    Raises:
        InputError: The input is bad. This is raised before any trial starts.
        TunerError: Ray died, or the checkpoint storage kept failing.
    """
    options = Options(
        out=out,
        trainings=trainings,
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
    """Return the whole config of the best trial. It is read from the record, so it is what `tuner status` shows.

    Args:
        run_dir: A run folder, or a folder that holds only its `best_config.yaml`.

    Returns:
        The config that the best trial was given, with both its fixed and its searched keys.

    Raises:
        InputError: The folder is not a readable run folder, or its search has no best config.
    """
    from tuner.record.folder import BEST_CONFIG, RUN_FILE, RunFolder, check_format, with_current_paths
    from tuner.space.document import Document

    folder = Path(run_dir)
    has_record = (folder / RUN_FILE).is_file() and RunFolder.unread(folder).events.is_file()
    if (folder / BEST_CONFIG).is_file() and not has_record:  # only the config was taken to production
        check_format(folder)
        return with_current_paths(Document.read(folder / BEST_CONFIG).data, folder)
    result = load_result(folder)
    if result.best is None:
        raise InputError(f"{folder} has no best config. {result.conclusion}")
    return result.best.config


def load_result(run_dir: str | os.PathLike[str]) -> Result:
    """Return the result of a past or running search, as `tuner.run` returns it. Nothing is trained or written.

    Args:
        run_dir: The search's run folder.

    Raises:
        InputError: The folder is not a readable run folder.
    """
    from tuner.outcome.summary import summarize
    from tuner.record.folder import RunFolder

    folder = RunFolder.read(Path(run_dir))
    return folder.usable_result(summarize(folder))
