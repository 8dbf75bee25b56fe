"""An unchanged program on the Hugging Face Trainer or on Lightning is a whole trial."""

import json
import subprocess
import sys

import pytest
import torch
import transformers

from tests.helpers.trainer_programs import TRAINER, WITHOUT_TUNER, Worker, files_in
from tuner.runtime.ports import claimed_port


def free_port():
    with claimed_port() as port:
        return str(port)


def users_model(folder):
    (folder / "out").mkdir()
    (folder / "out/model.safetensors").write_text("mine")
    return files_in(folder / "out")


def test_a_trainer_that_never_saves_is_paused_and_promoted_and_writes_nothing_of_the_users(tmp_path):
    mine = users_model(tmp_path)
    code = """
trainer = make(save_strategy="no", save_only_model=True, push_to_hub=True)
trainer.train()
trainer.save_model("out")
trainer.model.save_pretrained(save_directory="final")
trainer.push_to_hub()
trainer.evaluate()
tell(trainer)
"""
    worker = Worker(tmp_path, TRAINER + code, max_epochs=3).run(stop_after=1).run()
    assert worker.curve == worker.truth["losses"][:3]  # to the last digit, and the history came with the checkpoint
    assert worker.trained == 3
    assert [report["step"] for report in worker.reports] == [4, 8, 12]
    assert [(folder / "optimizer.pt").exists() for folder in worker.checkpoints] == [True, True, False]
    transformers.AutoModelForCausalLM.from_pretrained(worker.checkpoints[-1])
    assert files_in(tmp_path / "out") == mine
    assert not (tmp_path / "final").exists()
    assert (tmp_path / "trial/project_files/final/model.safetensors").exists()
    assert not list(tmp_path.glob("trial/checkpoint-*"))  # the search has its copies
    assert "A trial does not" in worker.notes


def test_evaluations_are_added_to_make_max_epochs_and_each_is_saved_under_the_best_strategy_and_a_fresh_seed(tmp_path):
    code = """
print("Before training: val_loss=9")
trainer = make(eval_strategy="steps", eval_steps=0.2, save_strategy="best", metric_for_best_model="loss", seed=7,
               learning_rate=3, load_best_model_at_end=True)
trainer.train(resume_from_checkpoint=True)
tell(trainer)
"""
    only_in_trials = {"eval_strategy": "steps", "eval_steps": 0.2}
    worker = Worker(tmp_path, TRAINER + code, max_epochs=5, confirm=True, only_in_trials=only_in_trials).run(seed=123)
    steps = [report["step"] for report in worker.reports]
    assert steps in ([2, 6, 8, 10, 12], [4, 6, 8, 10, 12])  # the Trainer would round that share to four evaluations
    assert all(worker.checkpoints)
    assert worker.truth["seed"] == 123


def test_a_score_that_only_the_program_prints_is_read_from_its_output(tmp_path):
    code = """
class Wer(transformers.TrainerCallback):
    def on_evaluate(self, args, state, control, **_):
        print(f"epoch {state.epoch:.0f} wer={10 - state.epoch}")
trainer = make()
trainer.add_callback(Wer())
trainer.train()
"""
    worker = Worker(tmp_path, TRAINER + code, metric="wer", max_epochs=3).run()
    assert worker.curve == [9, 8, 7]
    assert not any(worker.checkpoints)


def test_a_single_evaluation_after_training_has_its_model_and_a_second_training_is_never_resumed_into_the_first(
    tmp_path,
):
    code = """
for fold in range(2):
    trainer = make(f"fold{fold}", eval_strategy="no", num_train_epochs=1)
    trainer.train()
    print(trainer.args.output_dir, file=open("ledger", "a"))
    trainer.evaluate()
tell(trainer)
"""
    worker = Worker(tmp_path, TRAINER + code, max_epochs=2).run()
    assert worker.curve[-1:] == worker.truth["losses"]
    assert all((folder / "model.safetensors").exists() for folder in worker.checkpoints)
    assert not worker.can_resume
    assert (tmp_path / "ledger").read_text().split() == [str(tmp_path / "trial"), str(tmp_path / "trial/fold1-1")]


@pytest.mark.parametrize("folder", ["args.output_dir", "'out'"])
def test_the_report_file_is_read_whether_or_not_it_moves_with_the_output_folder(tmp_path, folder):
    (tmp_path / "out").mkdir()
    code = f"""
import os, transformers
args = transformers.TrainingArguments("out", use_cpu=True)
print("epoch 1 val_loss=3", file=open(os.path.join({folder}, "log.txt"), "w"))
"""
    assert Worker(tmp_path, code, output={"file": "out/log.txt"}, max_epochs=1).run().curve == [3]


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_all_ranks_save_stop_and_resume_together(tmp_path, launcher):
    code = """
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
trainer = make(ddp_backend="gloo", per_device_train_batch_size=4)
try:
    trainer.train()
finally:
    print(os.environ["RANK"], trainer.state.global_step, file=open("ledger", "a"))
if trainer.is_world_process_zero():
    tell(trainer)
"""
    words = ["torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    if launcher == "accelerate":  # which starts several ranks only for what it takes to be several devices
        words = ["accelerate.commands.launch", "--multi_gpu", "--num_processes=2", f"--main_process_port={free_port()}"]
    worker = Worker(tmp_path, TRAINER + code, [sys.executable, "-m", *words, "p.py", "${args}"], max_epochs=3)
    worker.run(stop_after=2)
    assert sorted((tmp_path / "ledger").read_text().splitlines()) == ["0 8", "1 8"]
    assert {"rng_state_0.pth", "rng_state_1.pth"} <= {path.name for path in worker.checkpoints[-1].iterdir()}
    if launcher == "torchrun" and not transformers.__version__.startswith("5.17."):  # which resumes no CPU ranks
        assert worker.run().curve == worker.truth["losses"]
        assert worker.trained == 3


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_lightning_script_is_paused_and_promoted_and_writes_nothing_of_the_users(tmp_path, ranks, monkeypatch):
    monkeypatch.setenv("MASTER_PORT", free_port())
    users_model(tmp_path)
    (tmp_path / "out/last.ckpt").write_text("mine, which no trial may load")
    mine = files_in(tmp_path / "out")
    code = f"""{WITHOUT_TUNER}
import json, os, lightning
from tests.helpers.lightning_script import fit
saver = lightning.pytorch.callbacks.ModelCheckpoint("out", "model", enable_version_counter=False)
lightning.LightningModule.configure_callbacks = lambda self: [saver] if {ranks} == 1 else []
truth = fit(lightning, "last", callbacks=[saver] if {ranks} == 2 else [], enable_checkpointing=True, devices={ranks})
assert os.environ.get("LOCAL_RANK", "0") != "0" or os.path.exists(saver.best_model_path)
assert "trial" in saver.best_model_path.split("/")
if os.environ.get("LOCAL_RANK", "0") == "0":
    json.dump(truth, open("truth.json", "w"))
"""
    worker = Worker(tmp_path, code, metric="val_loss", max_epochs=3).run(stop_after=2).run()
    assert worker.curve[2:] == worker.truth  # the second attempt trained the last epoch alone
    assert [report["learning_rate"] for report in worker.reports] == [0.1, 0.05, 0.025]
    assert files_in(tmp_path / "out") == mine
    assert not (tmp_path / "lightning_logs").exists()
    assert worker.differences == []
    assert torch.load(worker.checkpoints[-1] / "lightning.ckpt", weights_only=False)["optimizer_states"] == []


def test_a_lightning_script_that_imports_tuner_but_never_reports_has_its_epochs(tmp_path):
    code = """
import json, lightning, tuner.torch
from tests.helpers.lightning_script import fit
json.dump(fit(lightning, enable_progress_bar=False), open("truth.json", "w"))
"""
    worker = Worker(tmp_path, code, metric="val_loss", max_epochs=3).run()
    assert worker.curve == worker.truth


def test_wandb_config_holds_the_trials_values(tmp_path, monkeypatch):
    from tests.helpers.namespace import loopback_only

    if not loopback_only():
        pytest.skip("needs a network namespace")
    monkeypatch.setenv("HOME", str(tmp_path))
    code = """
import json, wandb
wandb.init(config={"x": 0.5, "own": 1})
json.dump(dict(wandb.config), open("truth.json", "w"))
wandb.log({"val_loss": wandb.config.x})
"""
    command = [*loopback_only(), sys.executable, "p.py"]
    monkeypatch.setenv("HF_TOKEN", "hf_notForTheCloud0123")
    config = {"optim": {"beta": 0.9, "token": "${envvar:HF_TOKEN}"}}
    worker = Worker(tmp_path, code, command, metric="val_loss", max_epochs=1, config=config)
    assert worker.run(params={"x": 1e-5}).curve == [1e-5]
    assert json.loads((tmp_path / "truth.json").read_text()) == {"x": 1e-5, "own": 1, "optim": {"beta": 0.9}}


def test_every_run_has_the_dev_set_of_the_users_own_run_however_the_split_is_seeded(tmp_path):
    code = """
import datasets, numpy, sys
rows = datasets.Dataset.from_dict({"n": list(range(200))})
splits = [rows.train_test_split(0.05), rows.train_test_split(test_size=0.05, seed=int(sys.argv[1]))]
numpy.random.seed(int(sys.argv[1]))
splits.append(rows.train_test_split(0.05))
print(*([*split["test"]["n"]] for split in splits), sep=";", file=open("dev", "a"))
print("val_loss=1")
"""
    worker = Worker(tmp_path, code, [sys.executable, "p.py", "${seed}"], confirm=True)
    for seed in (None, 5):
        worker.run(seed=seed)
    subprocess.run([sys.executable, "p.py", "0"], cwd=tmp_path, check=True)
    in_the_search, in_confirmation, alone = (line.split(";") for line in (tmp_path / "dev").read_text().splitlines())
    assert in_the_search == in_confirmation
    assert in_the_search[1:] == alone[1:]
