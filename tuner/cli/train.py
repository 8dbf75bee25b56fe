"""Make a production run from a config file, for `tuner train`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.record.folder import RUN_FILE, with_current_paths
from tuner.runtime.environment import on_signals
from tuner.space.document import Document
from tuner.space.paths import with_absolute_paths
from tuner.training import tasks
from tuner.training.plan import Plan


def train_from(path: Path, out: Path | None, overrides: Mapping[str, Any], accept_changes: bool = False) -> None:
    document = Document.read(path)
    document.data = with_current_paths(document.data, path.parent)
    document.data = with_absolute_paths(document.data, path.parent)
    for key, value in overrides.items():
        document.set(key.removeprefix("config."), value)  # as it would be written for a search
    if "space" in document.data:
        raise InputError(f"{path} is a space file. Search it with `tuner run`, then train its best_config.yaml.")
    if "task" not in document.data:
        raise InputError(
            f"{path}: `task` is missing. Only the built-in tasks ({', '.join(tasks.NAMES)}) train here. "
            "For your own trainer, use `tuner export` or tuner.load_best."
        )
    if out is None:
        is_of_a_search = (path.parent / RUN_FILE).exists()
        out = path.parent / "train" if is_of_a_search else Path("runs", path.stem)
    with on_signals(), document.blame():
        config = tasks.parse(document.data)
        data = tasks.prepare(config, thorough=True)
        Plan(config, data.splits["train"].lengths)  # refuses bad input before torch loads
        tasks.check_model(config, data)

        from tuner.training.production import produce
        from tuner.views.training import TrainingView

        view = TrainingView(quiet=os.environ.get("RANK", "0") != "0")
        with view.shown():
            produce(config, out, view, data.recordings, accept_changes)
