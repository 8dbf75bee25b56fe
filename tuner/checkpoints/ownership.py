"""Each run folder has its own checkpoint store, which a copy of the folder must not share in `search.storage`."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from tuner.checkpoints.store import Store
from tuner.errors import SettingError, is_disk_full
from tuner.files import strict_json, write_atomic
from tuner.record.folder import CHECKPOINTS, STORAGE_FILE, RunFolder
from tuner.session import DRAFT_PREFIX


@contextlib.contextmanager
def blaming_storage(run: RunFolder) -> Iterator[None]:
    """Re-raise an error in the first use of `search.storage` as a SettingError at that key."""
    try:
        yield
    except (OSError, ValueError) as error:
        if run.spec.search.storage is None or is_disk_full(error):
            raise
        raise SettingError(("search", "storage"), f"cannot be used: {error}") from None


def own_store(run: RunFolder, say: Callable[[str], None]) -> Store:
    """Return the run folder's store.

    A folder that may be a copy gets a new store, with copies of its checkpoints. The old store is left as it is.
    """
    if run.spec.search.storage is None:
        return Store(str(run.path.absolute() / CHECKPOINTS))
    file = run.path / STORAGE_FILE
    earlier = json.loads(file.read_bytes()) if file.exists() else {}
    here = {"run_folder": str(run.path.resolve()), "inode": run.path.stat().st_ino}
    name = earlier.get("name", f"tuner-{run.id}")  # other searches may share the storage
    store = _store_named(run, name)

    is_new = not earlier and not run.record.trials
    is_its_own = is_new or (earlier and _is_still_its_own(earlier, here, store))
    if not is_its_own:
        has_stayed_behind = not store.names() and earlier
        old = Store(earlier["location"]) if has_stayed_behind else store
        digest = hashlib.sha256(repr(here).encode()).hexdigest()[:8]  # not random, so it is the same after a kill
        name = f"tuner-{run.id}-{digest}"
        store = _store_named(run, name)
        if old.location != store.location and _take_over(run, old, store):
            say(
                f"{run.path} has moved or may be a copy, so its checkpoints were copied to {store.location}. "
                f"Delete {old.location} if no other run folder uses it."
            )
    write_atomic(file, strict_json(here | {"name": name, "location": store.location}))
    return store


def _is_still_its_own(earlier: dict[str, Any], here: dict[str, Any], store: Store) -> bool:
    if earlier["location"] != store.location:  # it may have come along, inside the project
        way_then = os.path.relpath(earlier["run_folder"], earlier["location"])
        way_now = os.path.relpath(here["run_folder"], store.location)
        return way_now == way_then and bool(store.names())
    # A copy has another inode, and so has a folder that went to another disk, which cannot be told from one.
    has_left_no_twin = earlier["run_folder"] == here["run_folder"] or not Path(earlier["run_folder"]).exists()
    return earlier["inode"] == here["inode"] and has_left_no_twin


def _store_named(run: RunFolder, name: str) -> Store:
    storage = run.spec.search.storage or ""
    if "://" not in storage:
        return Store(str((run.origin / Path(storage).expanduser() / name).resolve()))
    parts = urlsplit(storage)
    return Store(urlunsplit(parts._replace(path=f"{parts.path.rstrip('/')}/{name}")))


def _take_over(run: RunFolder, old: Store, new: Store) -> int:
    """Copy the run's checkpoints from the old store to the new one, and return how many there were."""
    known = {name for trial in run.record.by_id.values() for name in trial.checkpoints.values()}
    known.update(soup.checkpoint for soup in run.record.soups if soup.checkpoint)
    names = known & old.names()
    for name in names:
        new.delete(name)  # an earlier try may have been cut off
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=new.drafts_folder()) as draft:
            old.get(name, Path(draft), link=True)
            new.put(Path(draft), name)
    return len(names)
