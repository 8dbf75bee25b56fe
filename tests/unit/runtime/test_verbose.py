"""Seeing why: `--verbose`, and a Ray that does not start."""

from tests.helpers.searches import write_project


def test_verbose_shows_what_lies_behind_a_refusal(cli, tmp_path):
    space = write_project(tmp_path, "def inner(): 1 / 0\ninner()")
    code, _, error = cli("run", space, "--verbose")
    assert code == 2
    assert 'f.py", line 3, in inner' in error
    assert "Error: " in error.splitlines()[-1]
