"""Find the recordings of a manifest that was written for another folder or machine."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from tuner.training.tasks.asr.clip import Clip, Findings

_SAMPLE = 50  # rows that each guess is tried on


def located(clips: Sequence[Clip], manifest: Path, findings: Findings) -> list[Clip]:
    """Return the clips with real paths in place of those written. Similar paths all move the same way, or none does.

    Row by row, a missing file could be taken for its namesake in another folder.
    """
    folder = manifest.parent
    paths = {clip.path: _find(str(clip.path), folder) for clip in clips}
    groups = defaultdict(list)
    for written in paths:
        groups[_top_folder(written)].append(written)
    for top, group in groups.items():
        if not any(os.path.isfile(paths[written]) for written in group):
            paths |= _moved(group, manifest, is_absolute=bool(top), notes=findings.notes)
    return _without_lost_folders([replace(clip, path=paths[clip.path]) for clip in clips], findings.faults)


def _find(name: str, folder: Path) -> Path:
    # macOS spells accents in file names differently, and Windows its separators.
    forms = [name, *(unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))]
    places = [start / os.path.expanduser(form) for form in forms for start in (folder, folder / "clips")]
    return next(filter(os.path.isfile, places), places[0])


def _parts(written: Path) -> tuple[str, ...]:
    return PureWindowsPath(written).parts  # which takes both separators, and drives


def _top_folder(written: Path) -> tuple[str, ...]:
    """Return the root and first folder of an absolute path, or () for a relative one."""
    path = PureWindowsPath(written)
    return path.parent.parts[:2] if path.root else ()


class _Move(NamedTuple):
    stale: int
    """The number of parts at the start of each path that are out of date."""
    root: Path

    def of(self, written: Path) -> Path:
        return _find("/".join(_parts(written)[self.stale :]), self.root)


def _moved(group: list[Path], manifest: Path, is_absolute: bool, notes: list[str]) -> dict[Path, Path]:
    """Map the paths to where their files now are, or return {} if they are not found.

    Kaldi's paths start at the recipe, some folders up. Absolute ones may share a start that is out of date.
    """
    shared = os.path.commonprefix([_parts(written)[:-1] for written in group])
    stale_lengths = range(1, len(shared) + 1) if is_absolute else [0]
    moves = [_Move(stale, root) for stale in stale_lengths for root in manifest.parents]

    def hits(move: _Move) -> int:
        return sum(os.path.isfile(move.of(written)) for written in group[:_SAMPLE])

    best = max(moves, key=hits)  # of equals, the one that keeps most of the path, nearest to the manifest
    if not hits(best):
        return {}
    old = PureWindowsPath(*shared[: best.stale]).as_posix() if is_absolute else "its own folder"
    notes.append(f"{manifest} lists recordings under {old}, where they are not. They are read from {best.root}.")
    return {written: best.of(written) for written in group}


def _without_lost_folders(clips: list[Clip], faults: list[str]) -> list[Clip]:
    """Return the clips or, if all recordings are missing, drop them with one error instead of one for each row."""
    if len(clips) < 2 or any(os.path.isfile(clip.path) for clip in clips):
        return clips
    common = os.path.commonpath([clip.path.parent for clip in clips])
    faults.append(
        f"{clips[0].place}: no such file: {clips[0].path}. Nor is any other of the {len(clips):,} there, so the paths "
        f"under {common} are out of date"
    )
    return []
