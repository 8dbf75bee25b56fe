"""A search finds a temp folder and a port that it can use."""

from types import SimpleNamespace

import pytest

from tuner.errors import TunerError
from tuner.runtime.driver import local
from tuner.runtime.environment import short_temp_root, temp_root


def test_a_full_temp_folder_is_passed_over(tmp_path, monkeypatch):
    full = {str(tmp_path), "/tmp"}
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setattr("shutil.disk_usage", lambda root: SimpleNamespace(free=4096 if root in full else 2**30))
    assert temp_root() == short_temp_root() == "/var/tmp"
    full |= {"/var/tmp", "/dev/shm"}
    with pytest.raises(TunerError, match="No temp folder has"):
        temp_root()


def test_two_searches_that_start_at_once_get_different_ports_for_their_dashboards(monkeypatch):
    monkeypatch.setattr(local, "DASHBOARD_PORT", usual := local._free_port(0))
    with local._dashboard_port(False), local._dashboard_port(True) as first, local._dashboard_port(True) as second:
        assert first == usual != second
