"""Seeing why: `--verbose`, and a Ray that does not start."""

import re
import subprocess
import sys

import pytest

from tests.helpers.namespace import loopback_only
from tests.helpers.searches import events_of, write_project

# Ray really starts its first processes, and then gives up as it does on a loaded machine.
FLAKY = """if True:
    import sys
    from ray._private.node import Node
    from tuner.cli import main

    failures, start = int(sys.argv.pop(1)), Node.start_api_server

    def start_or_time_out(*args, **kwargs):
        global failures
        failures -= 1
        if failures >= 0:
            raise TimeoutError("The current node timed out during startup.")
        return start(*args, **kwargs)

    Node.start_api_server = start_or_time_out
    main()"""
FUNCTION = """
    def train(config):
        import torch

        if config["kind"] == "raises":
            raise ValueError("broken")
        tuner.report(wer=torch.rand(1), bytes=torch.zeros(1).element_size())
        torch.set_default_dtype(torch.float64)
"""


def run_flaky(folder, failures, *flags):
    space = {"kind": {"choices": ["first", "second", "raises"]}}
    write_project(folder, FUNCTION, space=space, search={"sampler": "grid", "concurrency": 1})
    words = [*loopback_only(), sys.executable, "-c", FLAKY, str(failures), "run", "s.yaml", "--no-dashboard", *flags]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=300)


ONE_SEARCH = pytest.mark.xdist_group("verbose")  # these tests share it, so they run in one process


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verbose")
    done = run_flaky(folder, 1, "--verbose")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return folder / "runs/s", done


@pytest.mark.slow
@ONE_SEARCH
def test_a_start_that_times_out_is_tried_again(search):
    assert "Ray did not start (The current node timed out during startup.). Trying again, 2 of 3." in search[1].stdout


@ONE_SEARCH
def test_verbose_shows_rays_output_and_logs_each_decision_and_tracebacks(search):
    done = search[1]
    assert "Started a local Ray instance" in done.stderr
    assert "The end of Ray's gcs_server.out" in done.stdout
    assert re.search(r"trial 1 after epoch 1: continue \(forecast .*its chance of ending best is \d", done.stdout)
    assert re.search(r'trial 2 raised:\nTraceback.*\n.*f.py", line 8', done.stdout)


@ONE_SEARCH
def test_torch_is_set_up_alike_for_every_trial_when_the_function_imports_it(search):
    first, second = (event["metrics"] for event in events_of(search[0]) if event["event"] == "report")
    assert first == second == {"wer": pytest.approx(0.4963, abs=1e-4), "bytes": 4}  # torch's first draw from seed 0


def test_a_ray_that_never_starts_ends_the_search_with_its_cause(tmp_path):
    done = run_flaky(tmp_path, 99)
    assert done.returncode == 1
    assert done.stdout.count("Trying again") == 2
    assert "Traceback" not in done.stderr
    assert re.search("did not start in 3 tries: The current node timed out.*\nAdd --verbose", done.stderr)
