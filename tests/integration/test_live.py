"""Whole searches on a real Ray. Each starts one, so each checks several things."""

import csv
import os
import re
import shutil
import subprocess
import sys

import optuna
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tuner
from tests.helpers.namespace import loopback_only
from tests.helpers.searches import (
    ROOT,
    curve_of,
    python_path,
    reports_of,
    run_tuner,
    summary_of,
    write_project,
)
from tests.helpers.training import validations

FUNCTION = """
    import subprocess, sys, tempfile
    import numpy as np
    from ray import tune
    from neighbour import CURVES

    def train(config):
        kind = config["kind"]
        assert "LEFT_BEHIND" not in os.environ and Path("neighbour.py").exists()
        assert (os.environ["HOME"], os.environ["OMP_NUM_THREADS"], os.nice(0)) == (config["home"], "1", config["nice"])
        os.environ["LEFT_BEHIND"] = "1"
        os.chdir("/")
        print("this is", kind)
        if kind == "raises":
            tuner.report(wer=1)
            raise ValueError("[red]broken é")
        if kind == "silent":
            return tuner.report(loss=1)
        if kind == "poor":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
            Path(config["home"], "child").write_text(str(child.pid))
        folder = Path(tempfile.mkdtemp(dir=config["home"]))
        for epoch, wer in enumerate(CURVES[kind], 1):
            (folder / "weights").write_text(f"{kind} {epoch}")
            if kind == "=tune":
                tune.report({"wer": wer, "note": "text"}, checkpoint=tune.Checkpoint.from_directory(folder))
            else:
                tuner.report(wer=np.float32(wer), perplexity=2, checkpoint=folder)
        print("saved at the end")
"""
CURVES = {
    "baseline": [9, 8, 7, 6, 5, 1],
    "overfits": [8, 2, 3, 4, 5],
    "=tune": [7, 6, 5, 4, 3],
    "nan": [1, "nan"],
    "poor": [90] * 5,
}
ONE_SEARCH = pytest.mark.xdist_group("live")  # these tests share it, so they run in one process


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """One search with every kind of trial, traced where nothing can leave the machine, with none of Ray's switches."""
    top = tmp_path_factory.mktemp("é and space")
    (home := top / "home").mkdir()
    (temp := top / ("long" * 20)).mkdir()
    write_project(
        top / "project",
        FUNCTION,
        max_epochs=5,
        patience=2,
        config={"kind": "baseline", "home": str(home), "nice": os.nice(0)},
        space={"kind": {"choices": ["overfits", "=tune", "nan", "raises", "silent", "poor"]}},
        search={"sampler": "grid", "concurrency": 1, "keep_checkpoints": 1},
        asha={"grace_epochs": 2},
        warmup_aware=False,  # so that who is pruned can be worked out by hand
    )
    (top / "project/neighbour.py").write_text(f"CURVES = {CURVES}")
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", calls, "-o", str(top / "trace")]
    prefix = [*loopback_only(), *trace] if loopback_only() and shutil.which("strace") else []
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(temp), "OMP_NUM_THREADS": "7"}
    environment["PYTHONPATH"] = python_path()
    done = run_tuner("run", "project/s.yaml", cwd=top, prefix=prefix, env=environment)
    return top, top / "runs/s", done


@ONE_SEARCH
def test_nothing_leaves_loopback_or_is_written_to_the_home_folder(search):
    top, _, done = search
    assert "Ray dashboard: http://127.0.0.1:" in done.stdout
    assert not list((top / "home").glob("*ray*"))
    if not (top / "trace").exists():
        pytest.skip("needs strace and a network namespace")
    trace = (top / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', trace))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in trace


@ONE_SEARCH
def test_each_trial_has_its_true_state(search):
    summary = summary_of(search[1])
    assert [(t["state"], t["epochs"], t["value"]) for t in summary["trials"]] == [
        ("completed", 5, 5),
        ("converged", 4, 2),
        ("completed", 5, 3),
        ("diverged", 2, 1),
        ("failed", 1, 1),
        ("failed", 0, None),
        ("pruned", 2, 90),
    ]
    assert summary["trials"][4]["reason"] == "ValueError: [red]broken é"
    assert summary["baseline"] == {"trial": 0, "epoch": 5, "value": 5, "is_partial": False}
    assert summary["best"]["trial"] == 1
    assert summary["best"]["epoch"] == 2
    assert summary["epochs_trained"] == 19


@ONE_SEARCH
def test_the_terminal_tells_the_result_without_rays_noise(search):
    done = search[2]
    assert done.stderr == ""
    for words in (
        "if fresh seeds confirm it. WER fell from 5 to 2 in one run.",
        "rests on one run",
        "saved 4 of the trials' 23 epochs",
        "[red]broken é",
    ):
        assert words in done.stdout
    assert re.search(r"To find out: (.*/)?tuner'? run project/s.yaml --out runs/s --set confirm=true", done.stdout)


@ONE_SEARCH
def test_logs_and_checkpoints(search):
    run = search[1]
    assert "saved at the end" in (run / "logs/trial_0000.log").read_text()
    assert "Traceback" in (log := (run / "logs/trial_0004.log").read_text())
    assert re.findall("this is .*", log) == ["this is raises"]
    assert (run / "best_checkpoint/weights").read_text() == "overfits 2"
    assert sorted(path.read_text() for path in run.glob("checkpoints/*/weights")) == [
        "baseline 5",
        "nan 1",
        "overfits 2",
    ]
    assert (run / "best_checkpoint/weights").stat().st_nlink == 1
    assert not os.path.exists(f"/proc/{(search[0] / 'home/child').read_text()}/cwd")


@ONE_SEARCH
def test_other_tools_open_a_copy_of_the_folder(search, tmp_path):
    run = shutil.copytree(search[1], tmp_path / "copy")
    assert tuner.load_best(run) == yaml.safe_load((run / "best_config.yaml").read_text())
    assert tuner.load_best(run)["kind"] == "overfits"
    with (run / "trials.csv").open() as file:
        assert [row["kind"] for row in csv.DictReader(file)][:3] == ["baseline", "overfits", "'=tune"]
    curves = EventAccumulator(str(run / "tensorboard/trial_0001")).Reload()
    assert [point.value for point in curves.Scalars("wer")] == [8, 2, 3, 4]
    assert curves.PluginTagToContent("hparams")
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(run / "optuna.log")))
    study = optuna.load_study(study_name="tuner", storage=storage)
    assert study.best_params == {"kind": "overfits"}
    assert study.trials[6].state.name == "PRUNED"


@ONE_SEARCH
def test_a_finished_search_is_not_run_again_or_overwritten(search):
    top, run, _ = search
    before = (run / "events.jsonl").read_bytes(), summary_of(run)
    assert "Starting Ray" not in run_tuner("run", "project/s.yaml", cwd=top).stdout
    assert (
        "max_epochs: was 5, now 6"
        in run_tuner("run", "project/s.yaml", "--set", "max_epochs=6", cwd=top, expect=2).stderr
    )
    assert ((run / "events.jsonl").read_bytes(), summary_of(run)) == before


@pytest.mark.slow
def test_tuner_train_repeats_the_winning_trial_exactly(tmp_path, parallel_text, cli):
    parallel_text["data"]["train"] = "../train.tsv"
    space = {"learning_rate": {"type": "float", "low": 1e-3, "high": 3e-2, "log": True}}
    write_project(
        tmp_path / "project", train="seq2seq", config=parallel_text, space=space, patience=2, search={"seed": 3}
    )
    (environment := tmp_path / "with space").symlink_to(sys.prefix)  # which Ray alone cannot start workers from
    words = [
        environment / os.path.relpath(sys.executable, sys.prefix),
        ROOT / "run_search.py",
        "project/s.yaml",
        "--trials",
        "4",
        "--no-dashboard",
    ]
    subprocess.run(words, cwd=tmp_path, check=True, timeout=200)
    run = (tmp_path / "runs/s").rename(tmp_path / "moved")
    best = summary_of(run)["best"]["trial"]
    assert cli("train", run / "best_config.yaml")[0] == 0
    searched = reports_of(run, best)
    assert validations(run / "train") == [{"epoch": n} | row for n, row in enumerate(curve_of(searched), 1)]


def test_run_takes_a_dict_with_a_function_and_extends_a_search(tmp_path):
    code = """if True:
        import os, tuner

        def train(config):
            tuner.report(bleu=config["x"] + config["seed"] / 1000)

        space = {"train": train, "metric": "bleu", "max_epochs": 1, "config": {"x": 0},
                 "confirm": {"top": 1, "seeds": 2},
                 "space": {"x": {"type": "int", "low": 1, "high": 4}}, "search": {"sampler": "grid"}}
        before = dict(os.environ)
        first = tuner.run(space, trials=2, dashboard=False, quiet=True)
        second = tuner.run(space, dashboard=False, quiet=True)
        assert (first.best.value, second.best.params, second.baseline.value) == (1, {"x": 4}, 0)
        assert second.trials[:2] == first.trials
        assert (second.confirmation.verdict, round(second.confirmation.gain, 6)) == ("better", 4.0005)
        assert [run.value for run in second.confirmation.runs] == [4.001, 4.002, 1.001, 1.002, 0.001, 0.002]
        assert os.environ["HOME"] == before["HOME"]"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0
    assert done.stdout == ""
    assert done.stderr == ""
