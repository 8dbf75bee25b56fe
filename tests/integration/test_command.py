import json
import math
import os

import pytest
import transformers

from tests.helpers import hf_script
from tests.helpers.searches import ROOT, reports_of, run_tuner, summary_of, write_project
from tuner import session
from tuner.hf import ReportCallback

PROGRAM = """
    import signal, subprocess, sys, yaml

    config = yaml.safe_load(Path(sys.argv[1]).read_text())
    kind, out = config["training"]["kind"], Path(config["out"])
    assert config["cuda"] is False and sys.argv[2] == "a b; 'c'"
    if kind == "fails":
        sys.exit("bad flag")
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600 >&- 2>&-"])
    (out / "child").write_text(str(child.pid))
    (out / "large").write_bytes(bytes(2**21))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit((out / "asked").touch()))
    with (out / "validations.txt").open("a", buffering=1) as file:
        for wer in {"stalls": [5, 6], "ends": [4, 3]}[kind]:
            print("wer=0")
            print(f"Steps: 1\\tWER: {wer}\\tLR: 0.1", file=file)
    time.sleep(600 if kind == "stalls" else 0)
"""


def test_a_program_with_its_own_config_and_log_file(tmp_path, one_ray):
    (tmp_path / "own.yaml").write_text("cuda: no  # stays as PyYAML reads it\nout: ${trial_dir}\ntraining: {}\n")
    write_project(
        tmp_path,
        PROGRAM,
        train=None,
        command=["python", "f.py", "${config}", "a b; 'c'"],
        output={"file": "${trial_dir}/validations.txt"},
        config="own.yaml",
        patience=1,
        space={"training.kind": {"choices": ["stalls", "ends", "fails"]}},
        search={"sampler": "grid", "keep_checkpoints": 1},
    )
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray)
    run = tmp_path / "runs/s"
    trials = summary_of(run)["trials"]
    assert [(t["state"], t["value"]) for t in trials] == [("converged", 5), ("completed", 3), ("failed", None)]
    assert trials[2]["reason"] == "the command exited with code 1: bad flag"
    assert (run / "trials/trial_0000/asked").exists()
    assert [os.path.exists(f"/proc/{path.read_text()}/cwd") for path in run.glob("trials/*/child")] == [False, False]
    assert [path.parent.name for path in run.glob("trials/*/large")] == ["trial_0001"]


def test_a_real_trainer_is_tuned_from_a_sweep_with_and_without_the_callback(tmp_path, cli, one_ray):
    fixed = {"num_train_epochs": 3, "eval_strategy": "epoch", "logging_strategy": "epoch", "save_strategy": "epoch"}
    sweep = {
        "program": str(ROOT / "tests/helpers/hf_script.py"),
        "command": ["${env}", "${interpreter}", "${program}", "--output_dir", "${trial_dir}", "${args}"],
        "method": "grid",
        "metric": {"name": "eval/loss", "goal": "minimize"},
        "parameters": {key: {"value": value} for key, value in fixed.items()}
        | {"learning_rate": {"values": [0.02]}, "warmup_steps": {"value": 6}, "callback": {"values": [False, True]}},
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    run_tuner("run", "sweep.yaml", "--no-dashboard", "--set", "max_epochs=3", cwd=tmp_path, env=one_ray)
    run = tmp_path / "runs/sweep"
    printed, called = summary_of(run)["trials"]
    assert printed["epochs"] == 3
    assert called["epochs"] == 3
    assert printed["value"] == pytest.approx(called["value"], rel=1e-3)
    for number in (0, 1):
        reports = reports_of(run, number)[-3:]
        assert [report["learning_rate"] for report in reports] == pytest.approx(
            [0.01, 0.02 * 5 / 6, 0.02 / 6], rel=1e-3
        )
    assert len(list(run.glob("checkpoints/trial_0001-*/model.safetensors"))) == 1

    exported = json.loads(cli("export", run, "--to", "hf")[1])
    del exported["callback"]  # the script's own flag
    trainer = hf_script.train(transformers.TrainingArguments(tmp_path / "again", **exported))
    assert trainer.state.log_history[-2]["eval_loss"] == pytest.approx(called["value"], rel=1e-4)


@pytest.mark.parametrize("save", ["no", "epoch"])
def test_the_callback_reports_each_evaluation_once(tmp_path, save):
    class Listener(list):
        def report(self, metrics, checkpoint):
            self.append((metrics, json.loads((checkpoint / "trainer_state.json").read_text())["global_step"]))

        def drafts_folder(self):
            return tmp_path

        def trial_dir(self):
            return tmp_path / "own"

    settings = transformers.TrainingArguments(
        tmp_path, num_train_epochs=2, eval_strategy="epoch", save_strategy=save, eval_on_start=True
    )
    heard = Listener()
    with session.use(heard):
        hf_script.train(settings, [ReportCallback()]).evaluate()
    assert [step for _, step in heard] == [4, 8]
    assert {path.parent.name for path in tmp_path.rglob("checkpoint-*")} <= {"own"}
    assert all(metrics["eval_perplexity"] == math.exp(metrics["eval_loss"]) for metrics, _ in heard)
