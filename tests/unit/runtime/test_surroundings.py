"""A search finds a temp folder and a port that it can use."""

import socket
from types import SimpleNamespace

import pytest

from tuner.errors import TunerError
from tuner.runtime.environment import short_temp_root, temp_root
from tuner.runtime.ports import claimed_port


def test_a_full_temp_folder_is_passed_over(tmp_path, monkeypatch):
    full = {str(tmp_path), "/tmp"}
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setattr("shutil.disk_usage", lambda root: SimpleNamespace(free=4096 if root in full else 2**30))
    assert temp_root() == short_temp_root() == "/var/tmp"
    full |= {"/var/tmp", "/dev/shm"}
    with pytest.raises(TunerError, match="No temp folder has"):
        temp_root()


def test_two_searches_that_start_at_once_get_different_ports_for_their_dashboards():
    with claimed_port() as usual:
        pass
    with claimed_port(usual) as first, claimed_port(usual) as second:
        assert first == usual != second


def test_a_port_in_use_gives_way_to_one_that_the_system_hands_to_no_connection():
    with socket.create_server(("127.0.0.1", 0)) as taken, claimed_port(taken.getsockname()[1]) as port:
        assert port != taken.getsockname()[1]
        assert port < 32_768
        socket.create_server(("127.0.0.1", port)).close()
