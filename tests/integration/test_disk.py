"""A search on a real Ray says how much disk it needs, stops if that is not there, and goes on once it is."""

import sys

from tests.helpers.searches import events_of, run_tuner, summary_of, write_project

SAVES = """
    def train(config):
        for epoch in range(1, 3):
            with tuner.new_checkpoint() as folder:
                (folder / "model.safetensors").write_bytes(bytes(4 * 10**6))
                (folder / "optimizer.pt").write_bytes(bytes(8 * 10**6))
                (folder / "trainer_state.json").touch()
                tuner.report(wer=config["x"] / epoch, checkpoint=folder)
"""
# The driver alone is told that 20 MB are free in the run folder.
ON_A_SMALL_DISK = """
import shutil, sys
from tuner.cli import main
usage = shutil.disk_usage
shutil.disk_usage = lambda path: usage(path)._replace(free=20 * 10**6) if "runs/s" in str(path) else usage(path)
main(["run", "s.yaml", "--no-dashboard"])
"""


def test_a_search_stops_before_its_second_trial_for_lack_of_room_and_the_same_command_goes_on(tmp_path, one_ray):
    write_project(tmp_path, SAVES, max_epochs=2, asha=False, search={"trials": 3, "concurrency": 1})
    run = tmp_path / "runs/s"

    stopped = run_tuner(cwd=tmp_path, prefix=[sys.executable, "-c", ON_A_SMALL_DISK], env=one_ray, expect=1)

    error = " ".join(stopped.stderr.split())
    assert "needs about 28.0 MB more" in error
    assert "a checkpoint takes 12.0 MB (4.0 MB without the optimizer)" in error
    assert "once 8.0 MB more is free, the same command goes on" in error
    assert [trial["state"] for trial in summary_of(run)["trials"]] == ["completed"]
    assert (run / "best_checkpoint/model.safetensors").exists()

    out = " ".join(run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout.split())

    assert out.index("The search needs about 28.0 MB more") < out.index("trial 1 starts")
    assert [trial["state"] for trial in summary_of(run)["trials"]] == ["completed"] * 3
    assert {event["event"] for event in events_of(run)}.isdisjoint({"lost", "restart"})
    assert not list(run.rglob("optimizer.pt"))
