"""Signals, dying workers, full disks and several ranks, on a real Ray."""

import math
import os
import random
import signal
import subprocess
import sys

import psutil
import pytest

from benchmarks.kill.rounds import Round
from benchmarks.kill.subjects import Tuner
from tests.helpers.namespace import loopback_only
from tests.helpers.processes import RUN, WAITS, wait_until_training
from tests.helpers.searches import events_of, run_tuner, summary_of, write_project
from tests.helpers.training import validations


@pytest.mark.slow
def test_mixed_faults_lose_nothing_and_leave_nothing_running(tmp_path):
    kinds = ["worker", "request", "SIGTERM", "raylet", "torn write", "full disk", "SIGINT", "head", "migration"]
    counts = Round(Tuner(tmp_path), random.Random(1)).run(kinds)
    assert counts.pop("faults") == len(kinds)
    assert counts.pop("requests") == 1
    assert counts.pop("finished trials") > 2
    assert +counts == {}
    output = (tmp_path / "output").read_text()
    assert output.count("has died") == 2
    assert output.count("The disk is full") == 1
    assert "Traceback" not in output


CLOSES_ITS_FILES = """
    import signal, sys

    def close(*_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(1)
        sys.exit(Path("closed").touch())

    signal.signal(signal.SIGTERM, close)
    Path("training").touch()
    time.sleep(600)
"""


def test_sigterm_to_the_search_gives_a_running_program_time_to_close_its_files(tmp_path):
    write_project(tmp_path, CLOSES_ITS_FILES, train=None, command=["python", "f.py"], search={"concurrency": 1})
    with subprocess.Popen(RUN, cwd=tmp_path) as driver:
        wait_until_training(tmp_path, driver)
        driver.terminate()
    assert driver.returncode == 128 + signal.SIGTERM
    assert (tmp_path / "closed").exists()


FAULTS = """
    import errno, tempfile

    def train(config):
        kind, saved = config["kind"], tuner.last_checkpoint() if config["kind"] != "forgets" else None
        is_first = not Path(kind).exists()
        Path(kind).touch()
        folder = Path(tempfile.mkdtemp(dir="."))
        for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 1, 5):
            if epoch == 3 and kind == "hangs":
                time.sleep(600)
            if epoch == 3 and kind == "fills" and is_first:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if epoch == 3 and kind in ("dies", "forgets") and is_first:
                os._exit(1)
            (folder / "epoch").write_text(str(epoch))
            tuner.report(wer=10 - epoch, counted=epoch, first=is_first, checkpoint=folder)
"""


@pytest.mark.slow
def test_faults_stay_inside_their_trial(tmp_path):
    space = {"kind": {"choices": ["dies", "hangs", "forgets", "fills"]}}
    write_project(tmp_path, FAULTS, space=space, search={"sampler": "grid", "trial_timeout": "4s", "concurrency": 1})
    error = run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, expect=1).stderr
    assert "The disk is full" in error
    assert error.count("\n") == 1
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path)
    trials = summary_of(tmp_path / "runs/s")["trials"]
    assert [(t["state"], t["epochs"]) for t in trials] == [("completed", 4), ("failed", 2), *[("completed", 4)] * 2]
    assert "trial_timeout" in trials[1]["reason"]
    reports = [event for event in events_of(tmp_path / "runs/s") if event["event"] == "report"]
    assert all(event["epoch"] == event["metrics"]["counted"] for event in reports)
    assert [[e["epoch"] for e in reports if e["trial"] == n] for n in (0, 2, 3)] == [
        [1, 2, 3, 4],
        [1, 2, 1, 2, 3, 4],
        [1, 2, 3, 4],
    ]


def test_a_broken_function_stops_the_search_with_one_traceback(tmp_path, one_ray):
    write_project(tmp_path, "def train(config): config['typo']", search={"trials": 50, "concurrency": 2})
    out = run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray, expect=1).stdout
    assert out.count("Traceback") == 1
    assert "stopped early" in out
    assert len(summary_of(tmp_path / "runs/s")["trials"]) < 10


RANKS = """
    import math, tuner.torch

    def train(config):
        rank = int(os.environ["RANK"])
        for _ in range(4):
            if config["kind"] == "raises" and rank == 1:
                raise ValueError("on the second rank")
            loss, tokens = tuner.torch.sum_over_ranks(*[(1, 1), (9, 3)][rank])
            tuner.report(wer=math.nan if config["kind"] == "stops" else 1, perplexity=math.exp(loss / tokens))
"""


@pytest.mark.slow
def test_a_function_runs_on_two_ranks_and_sums_over_them(tmp_path, one_ray):
    space = {"kind": {"choices": ["stops", "raises", "sound"]}}
    write_project(tmp_path, RANKS, space=space, search={"sampler": "grid"}, resources={"workers": 2, "cpus": 0.5})
    run_tuner("run", "s.yaml", "--no-dashboard", "--set", "search.concurrency=1", cwd=tmp_path, env=one_ray)
    summary = summary_of(tmp_path / "runs/s")
    assert [trial["state"] for trial in summary["trials"]] == ["diverged", "failed", "completed"]
    assert summary["trials"][1]["reason"] == "rank 1: ValueError: on the second rank"
    assert round(summary["best"]["metrics"]["perplexity"], 2) == 12.18


@pytest.mark.slow
def test_two_ranks_with_uneven_shards_give_what_one_gives(tmp_path, parallel_text, cli):
    # 96 examples in updates of 19 leave a last one with nothing for the second rank; the dev set has 23.
    config = parallel_text | {"batch_size": 19, "optimizer": "sgd", "learning_rate": 0.1}
    config["model"]["dropout"] = 0
    write_project(
        tmp_path,
        train="seq2seq",
        config=config,
        space={"grad_clip": {"choices": [2]}},
        resources={"workers": 2, "cpus": 0.5},
    )
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path)
    searched = [event["metrics"] for event in events_of(tmp_path / "runs/s") if event["event"] == "report"]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    words = [*loopback_only(), *launcher, "-m", "tuner", "train", "runs/s/best_config.yaml", "--out", "two"]
    subprocess.run(words, cwd=tmp_path, check=True, timeout=200, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    cli("train", "runs/s/best_config.yaml", "--out", "one")
    for one, *others in zip(validations(tmp_path / "one"), validations(tmp_path / "two"), searched, strict=True):
        for other in others:
            for name in ("wer", "perplexity", "grad_norm", "train_perplexity"):
                assert math.isclose(one[name], other[name], rel_tol=1e-4)
    assert (tmp_path / "one/dev.hyp").read_text() == (tmp_path / "two/dev.hyp").read_text()


SAVES = """
    def train(config):
        folder = tuner.trial_dir() if config["has_own_folder"] else Path("shared")
        folder.mkdir(exist_ok=True)
        for epoch in range(1, 5):
            (folder / "model").write_text(f"{config['x']} {epoch}")
            Path(f"started {config['x']}").touch()
            while len(list(Path().glob("started *"))) < 2:  # so that two do run side by side
                time.sleep(0.05)
            tuner.report(wer=config["x"] + 1 / epoch, checkpoint=folder)
"""


@pytest.mark.parametrize("has_own_folder", [False, True])
def test_each_checkpoint_is_its_own_trials_wherever_they_save(tmp_path, has_own_folder, one_ray):
    keys = {"config": {"has_own_folder": has_own_folder}, "space": {"x": {"choices": [1, 2, 3]}}, "asha": False}
    write_project(tmp_path, SAVES, search={"sampler": "grid", "concurrency": 2}, resources={"cpus": 0.5}, **keys)
    out = run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout
    assert ("one at a time" in out) is not has_own_folder
    models = [path.read_text() for path in sorted(tmp_path.glob("runs/s/checkpoints/*/model"))]
    assert models == ["1 4", "2 4", "3 4"]
    assert (tmp_path / "runs/s/best_checkpoint/model").read_text() == "1 4"


def test_no_trial_starts_after_the_code_has_changed(tmp_path, one_ray):
    code = """
    def train(config):
        tuner.report(wer=config["x"])
        Path("f.py").write_text("import tuner\\ndef train(config): tuner.report(wer=0)")
    """
    write_project(tmp_path, code, search={"trials": 3, "concurrency": 1})
    assert "f.py" in run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray, expect=2).stderr
    assert [trial["state"] for trial in summary_of(tmp_path / "runs/s")["trials"]] == ["completed"]


def impatient(*settings):
    """The command, with some of its limits lowered."""
    lines = [f"import {setting.partition(' = ')[0].rpartition('.')[0]}; {setting}" for setting in settings]
    return [sys.executable, "-c", "; ".join([*lines, "import tuner.cli; tuner.cli.main()"]), *RUN[3:]]


@pytest.mark.slow
@pytest.mark.parametrize("presses_ctrl_c", [False, True])
def test_a_frozen_raylet_ends_the_search(tmp_path, presses_ctrl_c):
    write_project(tmp_path, WAITS, search={"concurrency": 1})
    command = RUN if presses_ctrl_c else impatient("tuner.runtime.driver.watchdog._FROZEN_SECONDS = 8")
    driver = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    wait_until_training(tmp_path, driver)
    raylet = next(child for child in driver.children(recursive=True) if child.name() == "raylet")
    raylet.suspend()
    if presses_ctrl_c:
        driver.send_signal(signal.SIGINT)
    output = driver.communicate(timeout=200)[0]
    assert driver.returncode == (130 if presses_ctrl_c else 1)
    assert "same command goes on" in output
    assert not psutil.wait_procs([raylet], timeout=30)[1] or raylet.status() == psutil.STATUS_ZOMBIE
    assert "lost" not in {event["event"] for event in events_of(tmp_path / "runs/s")}


def test_a_driver_that_is_slower_to_leave_than_its_ray_still_has_the_last_word(tmp_path):
    write_project(tmp_path, WAITS, search={"concurrency": 1})
    command = impatient("ray.shutdown = lambda own=ray.shutdown: (__import__('time').sleep(2), own())")
    driver = psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    wait_until_training(tmp_path, driver)
    raylet = next(child for child in driver.children() if child.name() == "raylet")
    driver.terminate()
    raylet.terminate()  # the head is slower still
    assert "The same command goes on" in driver.communicate(timeout=200)[0]
    assert driver.returncode == 143


def test_the_final_scoring_has_a_time_limit(tmp_path, parallel_text):
    write_project(tmp_path, train="seq2seq", config=parallel_text, max_epochs=1, space={"grad_clip": {"choices": [2]}})
    limits = "tuner.runtime.driver.scoring.time_limit = lambda *_: 0"
    output = subprocess.check_output(impatient(limits), cwd=tmp_path, text=True, timeout=200)
    assert "could not be scored (it took over" in output
    assert "have yet to be made. To make them: " in output
    assert (tmp_path / "runs/s/best_checkpoint/model.safetensors").exists()


@pytest.mark.slow
def test_the_last_trials_worker_does_the_scoring_and_makes_the_soup(tmp_path, configs):
    config = {key: value for key, value in configs["lm"].items() if key not in ("task", "max_epochs", "threads")}
    keys = {"config": config | {"learning_rate": 1e-3}, "space": {"learning_rate": {"choices": [0.002]}}}
    write_project(tmp_path, train="lm", metric="perplexity", max_epochs=1, soup=True, search={"concurrency": 1}, **keys)
    no_new_worker = "tuner.runtime.driver.scoring.on_a_new_worker = None"
    subprocess.check_output(impatient(no_new_worker), cwd=tmp_path, timeout=300)
    assert [event["event"] for event in events_of(tmp_path / "runs/s")][-2:] == ["scores", "soup"]
    summary = summary_of(tmp_path / "runs/s")
    assert summary["scores"]["best"]["dev"] == pytest.approx(summary["best"]["value"], rel=1e-4)
