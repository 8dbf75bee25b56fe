"""A folder has one writer, also on a file system without `flock`."""

import errno
import subprocess
import sys
from unittest import mock

import pytest

from tuner import lock
from tuner.errors import InputError

KILLED = """
import errno, fcntl, os, pathlib, socket, sys, unittest.mock
fcntl.flock = unittest.mock.Mock(side_effect=OSError(errno.ENOSYS, ""))
socket.gethostname = lambda: "another-node"
from tuner import lock
lock._LEASE_SECONDS = 1
with lock.locked(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_flock(request, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(request.param, "")))
    monkeypatch.setattr(lock, "_LEASE_SECONDS", 1)


def test_a_live_writer_keeps_another_out(tmp_path, no_flock):
    with lock.locked(tmp_path):
        assert lock.is_locked(tmp_path)
        code = KILLED.replace("os._exit(0)", "pass")
        assert (
            InputError.__name__
            in subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True).stderr
        )
    assert not lock.is_locked(tmp_path)


def test_a_writer_that_was_killed_on_another_node_does_not(tmp_path, no_flock):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=True)
    assert (tmp_path / ".lease").exists()
    with lock.locked(tmp_path):
        assert lock.is_locked(tmp_path)
