"""Secrets are masked however they are printed."""

import os

from tests.helpers.searches import run_tuner, write_project
from tests.helpers.spaces import SECRETS


def leaks_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and b"FAKE" in path.read_bytes()]


def test_a_program_gets_its_secret_and_the_run_folder_does_not(tmp_path):
    code = """
        import sys
        print(dict(os.environ), open(sys.argv[1]).read())
        assert "FAKEbody" in open(sys.argv[1]).read()
        tuner.report(wer=1)
        sys.exit("x" * 190 + repr(os.environ["MY_TOKEN"]))
    """
    keys = {"config": {"key": "${envvar:MY_KEY}"}, "env": ["PLAIN"], "search": {"trials": 1}}
    write_project(tmp_path, code, train=None, command="python f.py ${config}", **keys)
    done = run_tuner("run", "s.yaml", "--no-dashboard", "--verbose", cwd=tmp_path, env=os.environ | SECRETS, expect=1)
    assert "epoch 1: wer=1" in done.stdout
    assert "FAKE" not in done.stdout + done.stderr
    assert leaks_in(tmp_path / "runs") == []
