"""Read back what MLflow and W&B have stored, without importing either's client."""

import contextlib
import json
import os
import sqlite3
import struct
from types import SimpleNamespace

import pytest

from tests.helpers.namespace import loopback_only
from tests.helpers.searches import ROOT, python_path

_BLOCK = 32768
needs_a_namespace = pytest.mark.skipif(not loopback_only(), reason="needs a network namespace")


def no_accounts(folder):
    """An environment with no W&B account, and an MLflow store in this folder."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("WANDB_", "MLFLOW_"))}
    own = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db", "NETRC": str(folder / "netrc")}
    return inherited | own | {"PYTHONPATH": python_path(ROOT), "WANDB_CACHE_DIR": str(folder / "cache")}


def mlflow_runs(folder):
    """The runs that are not deleted, oldest first."""
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as database:
        query = "select run_uuid, name, status from runs where lifecycle_stage = 'active' order by start_time, rowid"
        runs = [SimpleNamespace(id=id, name=name, status=status) for id, name, status in database.execute(query)]
        for run in runs:
            run.tags = dict(database.execute("select key, value from tags where run_uuid = ?", [run.id]))
            run.params = dict(database.execute("select key, value from params where run_uuid = ?", [run.id]))
            run.curves = {}
            query = "select key, step, value from metrics where run_uuid = ? order by step"
            for name, step, value in database.execute(query, [run.id]):
                run.curves.setdefault(name, []).append((step, value))
    return runs


def wandb_runs(folder):
    """The offline runs below this folder, by name."""
    runs = [_wandb_run(file) for file in sorted(folder.glob("wandb/offline-run-*/*.wandb"))]
    return sorted(runs, key=lambda run: run.name)


def _wandb_run(file):
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    run = SimpleNamespace(name="", config={}, summary={}, history=[], exit_code=None)
    for record in map(Record.FromString, _records(file.read_bytes())):
        match record.WhichOneof("record_type"):
            case "run":
                run.id, run.name, run.group = record.run.run_id, record.run.display_name, record.run.run_group
                run.tags = list(record.run.tags)
                run.config |= values(record.run.config.update)
            case "summary":
                run.summary |= values(record.summary.update)
            case "history":
                run.history.append(values(record.history.item))
            case "exit":
                run.exit_code = record.exit.exit_code
    return run


def _records(data):
    """Split a file in LevelDB's log format. It has a header of 7 bytes, and so has each part of a record."""
    place, record = 7, b""
    while place + 7 <= len(data):
        if (left := _BLOCK - place % _BLOCK) < 7:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, place)
        record += data[place + 7 : place + 7 + length]
        place += 7 + length
        if kind in (1, 4):  # whole, or the last part
            yield record
            record = b""
