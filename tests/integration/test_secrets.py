"""Secrets are masked however they are printed."""

import os

import pytest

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


@pytest.mark.parametrize("kind", ["program", "function"])
def test_trials_get_the_token_of_a_config_and_then_the_new_one(tmp_path, one_ray, kind):
    code = """
        import sys, yaml

        def train(config):
            print(config, sys.argv)
            with open(".seen", "a") as seen:
                print(config["hub_token"], file=seen)
            if config["x"] != 0.5:
                raise ValueError(f"401 for {config['hub_token']}")
            for epoch in range(4):
                tuner.report(wer=1)

        if __name__ == "__main__":
            train(yaml.safe_load(open(sys.argv[1])))
    """
    tokens = ["hf_FAKEfirst1234567890abcdefGHij", "hf_FAKEsecond098765432zyxwvuTSrq"]
    for trials, token in enumerate(tokens, start=1):
        program = {"train": None, "command": f"python f.py ${{config}} --password FAKEword{trials}"}
        write_project(tmp_path, code, config="args.yaml", **(program if kind == "program" else {}))
        (tmp_path / "args.yaml").write_text(f"x: 0.5\neos_token: <|im_end|>\nhub_token: {token}\n")
        done = run_tuner("run", "s.yaml", "--no-dashboard", "--verbose", "--trials", trials, cwd=tmp_path, env=one_ray)
        assert "FAKE" not in done.stdout + done.stderr
        assert leaks_in(tmp_path / "runs") == ["best_config.yaml"]
        assert token in (tmp_path / "runs/s/best_config.yaml").read_text()
    assert "401 for ***" in done.stdout
    assert (tmp_path / ".seen").read_text().split() == tokens
    assert "<|im_end|>" in (tmp_path / "runs/s/logs/trial_0000.log").read_text()
