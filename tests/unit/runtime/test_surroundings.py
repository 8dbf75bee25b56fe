"""A search outlives its terminal, a suspension and an odd temp folder, and notices a worker that never starts."""

from types import SimpleNamespace

import pytest

from tuner.errors import TunerError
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
