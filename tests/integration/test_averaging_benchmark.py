import subprocess
import sys

from tests.helpers.searches import ROOT


def test_it_reads_the_committed_table():
    out = subprocess.check_output([sys.executable, "-m", "benchmarks.averaging"], cwd=ROOT, text=True)
    assert "better half (20), at 50% of the run" in out
    assert "nan" not in out
