"""The script of `tuner init slurm` runs on a real Slurm, of one node."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.helpers.namespace import loopback_only
from tests.helpers.searches import ROOT, python_path, summary_of, write_project

# Each job trains three epochs, and then waits for its wall limit.
RESUMES_ITSELF = """
    import sys
    saved = Path(sys.argv[1], "epoch")
    first = int(saved.read_text()) if saved.exists() else 0
    for epoch in range(first + 1, 9):
        if epoch == first + 4:
            time.sleep(600)
        saved.write_text(str(epoch))
        print(epoch, os.environ["CUDA_VISIBLE_DEVICES"], file=open("ledger", "a"))
        print(f"epoch {epoch} wer={10 / epoch}")
"""


@pytest.fixture
def sbatch(cli, tmp_path):
    if not (all(map(shutil.which, ["slurmctld", "slurmd", "sbatch"])) and os.geteuid() == 0 and loopback_only()):
        pytest.skip("needs Slurm, root and a network namespace")
    assert cli("init", "slurm")[0] == 0

    def call(*flags):
        words = [*loopback_only(), sys.executable, "-m", "tests.helpers.slurm", *flags, "search.sbatch"]
        environment = os.environ | {"PYTHONPATH": python_path(ROOT)}
        return subprocess.check_output(words, cwd=tmp_path, env=environment, text=True)

    return call


@pytest.fixture
def submit(sbatch, tmp_path):
    def call(*flags):
        (tmp_path / "s.yaml").rename(tmp_path / "space.yaml")
        job = sbatch(*flags)
        assert "JobState=COMPLETED" in job, (tmp_path / "tuner-1.log").read_text()
        return job, summary_of(tmp_path / "runs/space")

    return call


@pytest.mark.slow
def test_a_search_goes_on_across_two_wall_limits_and_trains_no_epoch_twice(submit, tmp_path):
    keys = {"command": "python f.py ${trial_dir}", "max_epochs": 8, "config": {"x": 0.5}, "search": {"trainings": 1}}
    write_project(tmp_path, RESUMES_ITSELF, train=None, **keys)
    job, summary = submit("--time=1")
    assert "Restarts=2" in job
    assert (tmp_path / "ledger").read_text().split() == list("12345678")  # and it saw no GPU, as it asked for none
    assert (summary["best"]["value"], summary["trainings"]["total"]) == (1.25, 1)


@pytest.mark.slow
@pytest.mark.parametrize("as_on_several_nodes", [False, True])
def test_a_search_keeps_to_the_cpus_that_it_was_given(submit, tmp_path, as_on_several_nodes):
    code = """
        import ray
        def train(config):
            tuner.report(wer=1, cpus=ray.cluster_resources()["CPU"], nodes=len(ray.nodes()))
    """
    write_project(tmp_path, code, max_epochs=1, search={"trials": 1})
    if as_on_several_nodes:  # with its own Ray, of a head and a node for trials
        script = tmp_path / "search.sbatch"
        script.write_text(script.read_text().replace("SLURM_JOB_NUM_NODES > 1", "1"))
    metrics = submit("--mincpus=1")[1]["best"]["metrics"]
    assert (metrics["cpus"], metrics["nodes"]) == (1, 1 + as_on_several_nodes)


def edit_script(folder, search, *changes):
    """Put this shell code in the place of the search, and make these other changes."""
    script = folder / "search.sbatch"
    text = script.read_text()
    for old, new in [('"${search[@]}"', f"bash -c {shlex.quote(search)}"), *changes]:
        assert old in text
        text = text.replace(old, new)
    script.write_text(text)


def test_each_gpu_comes_with_cpus_for_its_trial_and_a_job_with_too_few_is_refused(sbatch, tmp_path):
    edit_script(tmp_path, "echo $SLURM_GPUS_ON_NODE $SLURM_CPUS_ON_NODE > given")
    sbatch()
    assert (tmp_path / "given").read_text().split() == ["2"]
    assert "ExitCode=2:0" in sbatch("--gpus-per-node=3")
    assert "than GPUs (3)" in (tmp_path / "tuner-1.log").read_text()
    script = tmp_path / "search.sbatch"
    script.write_text(script.read_text().replace("##SBATCH --gpus-per-node=1", "#SBATCH --gpus-per-node=3"))
    sbatch()
    assert (tmp_path / "given").read_text().split() == ["3", "12"]


@pytest.mark.slow
def test_a_kill_after_the_grace_requeues_the_job_and_one_before_the_time_is_up_does_not(sbatch, tmp_path):
    # At first it is deaf to the wall limit's SIGTERM. Once requeued, it is killed as when memory runs out.
    search = 'if [[ $SLURM_RESTART_COUNT ]]; then kill -9 $$; fi; trap "" TERM; exec sleep 600'
    edit_script(tmp_path, search, ("--kill-after=100", "--kill-after=1"), ("left * 3 / 4", "5"))
    job = sbatch("--time=1")
    assert "Restarts=1" in job
    assert "JobState=FAILED" in job
    assert "lack of memory" in (tmp_path / "tuner-1.log").read_text()
