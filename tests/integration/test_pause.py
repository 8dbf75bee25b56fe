"""Pausing and promotion, and crashes that are the config's fault."""

import signal
import subprocess
import sys
import time

import pytest

from tests.helpers.searches import curve_of, reports_of, run_tuner, summary_of, write_project
from tuner.record.folder import RunFolder
from tuner.training import tasks
from tuner.training.trainer import Trainer

# The built-in trainer. The first two trials lead, and diverge at the end; the third is slow, and is paused meanwhile.
BUILT_IN = """
    import math
    from tuner import session
    from tuner.training import trainer

    def train(config):
        leads, outer = config["learning_rate"] > 1e-3, session._current()

        class Between:
            last_checkpoint = outer.last_checkpoint
            drafts_folder = outer.drafts_folder

            def report(self, metrics, checkpoint):
                while leads and metrics["step"] == metrics["total_steps"] and not Path("resumed").exists():
                    time.sleep(0.1)
                is_last = metrics["step"] == metrics["total_steps"]
                outer.report(metrics | ({"perplexity": math.nan} if leads and is_last else {}), checkpoint)

        if not leads:
            while sum(line.count('"epoch": 3') for line in open("runs/s/events.jsonl")) < 2:
                time.sleep(0.1)
        with session.use(Between()):
            trainer.train(config)
"""


@pytest.mark.slow
def test_a_trial_that_is_paused_killed_and_promoted_on_ray_has_the_curve_that_it_would_have_had(tmp_path, seq2seq):
    config = seq2seq | {"max_epochs": 4, "metric": "perplexity", "learning_rate": 0.01, "schedule": "constant"}
    space = {"learning_rate": {"choices": [0.011, 1e-4]}}
    keys = {"config": config, "space": space, "search": {"sampler": "grid"}, "resources": {"cpus": 0.25, "gpus": 0}}
    write_project(tmp_path, BUILT_IN, metric="perplexity", **keys)
    run = tmp_path / "runs/s"
    words = [sys.executable, "-m", "tuner", "run", "s.yaml", "--no-dashboard"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.DEVNULL) as driver:
        deadline = time.monotonic() + 200
        while driver.poll() is None and time.monotonic() < deadline:
            if (run / "events.jsonl").exists() and '"pause"' in (run / "events.jsonl").read_text():
                break
            time.sleep(0.2)
        driver.send_signal(signal.SIGKILL)
    slow = RunFolder.read(run).record.trials[2]
    assert slow.state == "paused"
    assert slow.epochs < 4

    (tmp_path / "resumed").touch()
    assert f"trial 2 goes on after epoch {slow.epochs}" in run_tuner(*words[3:], cwd=tmp_path).stdout
    assert summary_of(run)["best"]["trial"] == 2
    unpaused = Trainer(tasks.parse(config | {"learning_rate": 1e-4}))
    unpaused.fit()
    reports = reports_of(run, 2)
    assert curve_of(reports) == curve_of(unpaused.reports)
    assert len(list(run.glob("checkpoints/trial_0002-*"))) == 1


def test_a_worker_that_dies_on_every_try_is_its_configs_fault(tmp_path):
    code = "def train(config):\n    if config['size'] > 8: os.kill(os.getpid(), 9)\n    tuner.report(wer=1)"
    search = {"sampler": "grid", "retries": 1}
    write_project(tmp_path, code, space={"size": {"choices": [8, 64]}}, search=search)
    out = run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path).stdout
    assert summary_of(tmp_path / "runs/s")["trials"][1]["reason"].startswith("crashed 2 times")
    assert "Only such trials had size above 8" in out
