"""Delete what a trial that has ended no longer needs in its own folder. Small files always stay."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from tuner.checkpoints.store import Store
from tuner.parts import LIGHTNING_FILE, TRAINER_STATE, only_to_resume, weights_in
from tuner.session import LAST_MODEL_FILE, NO_RESUME_FILE, SECOND_COPIES_FILE

_LARGE_BYTES = 2**20


def delete_large_files(folder: Path) -> None:
    _delete_large(folder.rglob("*"))


def delete_optimizers(folder: Path) -> None:
    """Leave only the model in each checkpoint that the program's Trainer has saved."""
    for checkpoint in _trainers_checkpoints(folder):
        names = [str(path.relative_to(checkpoint)) for path in checkpoint.rglob("*")]
        _delete_large(checkpoint / name for name in only_to_resume(names))


def delete_second_copies(folder: Path, store: Store, stored: list[str]) -> None:
    """Delete the trainer's own checkpoints, and each model that only repeats a checkpoint.

    A model that the program has changed after its training, as by merging or pruning it, stays.

    Args:
        folder: The trial's own folder.
        store: The store, which must hold the trial's best epoch.
        stored: The names of the trial's checkpoints in it.
    """
    files = {name: store.sizes(name) for name in stored}
    if any(LIGHTNING_FILE in sizes for sizes in files.values()):
        _delete_large(folder.glob("checkpoints*/**/*.ckpt"))  # where the hook has put each ModelCheckpoint
        _delete_large(_listed_as_copies(folder))
    if not any(TRAINER_STATE in sizes for sizes in files.values()) or _has_trained_twice(folder):
        return
    own = list(filter(_is_of_a_reported_training, _trainers_checkpoints(folder)))
    originals = [(store, name) for name in stored]
    originals += [(Store(str(checkpoint.parent)), checkpoint.name) for checkpoint in own]
    for other in {path.parent for path in folder.rglob("*") if _is_large(path)} - set(own):
        weights = weights_in(other)
        if weights and any(place.holds_copies(name, weights) for place, name in originals):
            _delete_large(weights)
    for checkpoint in own:
        delete_large_files(checkpoint)


def _listed_as_copies(folder: Path) -> list[Path]:
    listing = folder / SECOND_COPIES_FILE
    paths = map(Path, listing.read_text().splitlines()) if listing.exists() else []
    return [path for path in paths if path.resolve().is_relative_to(folder.resolve())]


def _has_trained_twice(folder: Path) -> bool:
    """Whether the program went on to a second training, of which the store may hold nothing."""
    mark = folder / LAST_MODEL_FILE
    return mark.exists() and not mark.read_text()


def _is_of_a_reported_training(checkpoint: Path) -> bool:
    """Whether a reporter has completed the checkpoint, with a snapshot or with the mark that it has none."""
    return (checkpoint / NO_RESUME_FILE).exists() or any(checkpoint.glob("tuner_snapshot_*"))


def _trainers_checkpoints(folder: Path) -> list[Path]:
    states = folder.rglob(f"checkpoint-*/{TRAINER_STATE}")
    return [state.parent for state in states if not state.parent.is_symlink()]


def _is_large(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_file() and not path.is_symlink() and path.stat().st_size > _LARGE_BYTES
    return False


def _delete_large(paths: Iterable[Path]) -> None:
    for path in filter(_is_large, paths):
        with contextlib.suppress(OSError):
            path.unlink()
