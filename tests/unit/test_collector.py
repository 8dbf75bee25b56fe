"""Imports run with few garbage collections, and leave the collector as the user wants it."""

import gc

import pytest

from tuner.runtime import function

MAKES_OBJECTS = """
import gc
before = gc.get_stats()[0]["collections"]
kept = [[] for _ in range(50_000)]
collections = gc.get_stats()[0]["collections"] - before
{more}
def train(config):
    return collections
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    usual = gc.get_threshold()
    monkeypatch.syspath_prepend(tmp_path)  # so that sys.path is put back

    def loaded(more=""):
        (tmp_path / "makes_objects.py").write_text(MAKES_OBJECTS.format(more=more))
        return function.load(f"{tmp_path}/makes_objects.py:train")

    yield loaded
    gc.set_threshold(*usual)


def test_a_function_loads_with_no_collection_and_trains_with_the_usual_ones(load):
    usual = gc.get_threshold()
    gc.collect()
    assert load()({}) == 0
    assert gc.get_threshold() == usual


def test_a_threshold_that_the_users_file_sets_is_kept(load):
    load("gc.set_threshold(123)")
    assert gc.get_threshold()[0] == 123
