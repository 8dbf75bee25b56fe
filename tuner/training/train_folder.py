"""Manage the folder of `tuner train`: which run it holds, and where that run's checkpoints are."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tuner import fingerprints, session
from tuner.errors import InputError, listing
from tuner.files import restore_folder, strict_json, write_atomic
from tuner.record.migrations.tasks import migrated_training
from tuner.result import FORMAT
from tuner.space import dotted, yaml_io
from tuner.space.document import Document
from tuner.space.paths import paths_in, with_moved_paths
from tuner.training import tasks
from tuner.training.config import TrainConfig

_RUN_FILE = "train.json"
_DATA_FILE = "inputs.json"
# A run may go on with other values of these: they do not change what is learnt.
_FREE_KEYS = {"threads", "log_every", "log_samples", "beam_size", "eval_batch_size", "keep_checkpoints", "patience"}


@contextlib.contextmanager
def claiming(
    out: Path, config: TrainConfig, recordings: Sequence[Path] = (), accept_changes: bool = False
) -> Iterator[None]:
    """Raise if the folder holds another run or someone's files. It becomes this run's if the block ends without error.

    The caller holds the lock.
    """
    settings = config.model_dump(mode="json", exclude=_FREE_KEYS)
    paths = paths_in(config.written(), Path.cwd())
    data = [fingerprints.take(fingerprints.data_files(Path(path))) for path in paths]
    data.append(fingerprints.take({str(index): path for index, path in enumerate(recordings)}))
    if (out / _RUN_FILE).exists():
        earlier = Document.read(out / _RUN_FILE).data
        if earlier["format"] > FORMAT:
            raise InputError(f"{out} has format {earlier['format']}, newer than this tuner reads. Upgrade tuner.")
        if saved_epochs(out):
            _refuse_changed_settings(out, migrated_training(out, earlier, settings, accept_changes), config)
            if not accept_changes:
                _refuse_changed_data(out, [*paths, "the recordings"], data)
    elif any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise InputError(f"{out} is not empty, and holds no run of `tuner train`. Give another --out.")
    for old in out.glob("checkpoints/.*.old"):
        restore_folder(old.with_name(old.stem.removeprefix(".")))
    for draft in [*out.glob(f"{session.DRAFT_PREFIX}*"), *out.glob("checkpoints/.*")]:
        shutil.rmtree(draft, ignore_errors=True)
    yield
    write_atomic(out / _RUN_FILE, strict_json({"format": FORMAT, "folder": str(out.resolve()), "settings": settings}))
    write_atomic(out / _DATA_FILE, strict_json(data, indent=None))
    write_atomic(out / "config.yaml", yaml_io.dump(config.written()))


def _refuse_changed_settings(out: Path, earlier: dict[str, Any], config: TrainConfig) -> None:
    """Raise if the folder's run had other settings. A key that it lacks had its default there."""
    settings = config.model_dump(mode="json", exclude=_FREE_KEYS)
    implied = tasks.defaults(config.task, set(settings) - set(earlier["settings"]))
    before = with_moved_paths(implied | earlier["settings"], Path(earlier["folder"]), out.resolve())
    now = dotted.flatten(settings)
    not_default = dotted.flatten(config.model_dump(mode="json", exclude_defaults=True))
    compared = dotted.flatten(before).keys() | not_default.keys()
    after = {key: now[key] for key in now if any(dotted.is_within(key, outer) for outer in compared)}
    if changes := dotted.differences(before, after):
        raise InputError(f"{out} holds a different run, and was left as it is:{listing(changes)}\nGive another --out.")


def _refuse_changed_data(out: Path, names: list[str], data: list[fingerprints.Fingerprints]) -> None:
    """Raise if the data has changed. Paths are matched by their place in the config, as the project may have moved."""
    earlier = json.loads((out / _DATA_FILE).read_bytes()) if (out / _DATA_FILE).exists() else []
    pairs = zip(names, map(fingerprints.from_json, earlier), data, strict=False)
    if changed := [name for name, before, now in pairs if fingerprints.differing(before, now)]:
        raise InputError(
            f"The run in {out} had other data, and was left as it is. What has changed:{listing(changed)}\n"
            "Give another --out for a new run. If the change is harmless, add --accept-changes to go on with this one."
        )


def checkpoint_of(out: Path, epoch: int) -> Path:
    return out / "checkpoints" / f"epoch_{epoch:04d}"


def saved_epochs(out: Path) -> list[int]:
    return sorted(int(folder.name.removeprefix("epoch_")) for folder in out.glob("checkpoints/epoch_*"))
