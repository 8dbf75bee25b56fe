"""Finding the audio: in datasets, at a recipe's root, and after a move."""

import multiprocessing
import os

from tests.helpers.speech import listed, read_clips
from tuner.training.data import cache


def test_paths_that_lead_nowhere_are_one_fault(tmp_path):
    faults = []
    read_clips(listed(tmp_path / "m.jsonl", *(f"/old/set/{n}/x.wav" for n in range(30))), faults)
    assert ["paths under /old/set are out of date" in fault for fault in faults] == [True]


def inode_of_cached_file(scratch):
    os.environ[cache.SCRATCH_VARIABLE] = str(scratch)

    def fill(folder):
        (folder / "values").write_text("a")
        with (scratch.parent / "fills").open("a") as file:
            file.write("one\n")

    return (cache.cached("key", fill) / "values").stat().st_ino


def test_processes_with_scratch_folders_side_by_side_fill_a_cache_once(tmp_path):
    folders = [tmp_path / f"tuner-{name}" for name in "aabc"]
    for folder in folders:
        folder.mkdir(exist_ok=True)
    with multiprocessing.get_context("fork").Pool(4) as pool:
        assert len(set(pool.map(inode_of_cached_file, folders))) == 1
    assert (tmp_path / "fills").read_text() == "one\n"
    assert not list(tmp_path.glob("*.lock"))
