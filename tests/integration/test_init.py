"""`tuner init --from` starts a program, asks its trainer, and leaves the user's folder as it was."""

import pytest

from tests.helpers.searches import ROOT, python_path
from tests.helpers.trainer_programs import TRAINER, files_in
from tests.integration.test_scripts import LIGHTNING
from tuner.space.load import load_space

TOKEN = "hf_" + "x7Kq" * 8
WRITES = """
os.makedirs("logs", exist_ok=True)
open("logs/started", "w").write("now")
open("notes.txt", "w").write("replaced")
os.remove("old.txt")
"""
WITH_WER = """
trainer = make(metric_for_best_model="wer", max_steps=12, warmup_steps=3, max_grad_norm=0.5)
trainer.compute_metrics = lambda predictions: {"wer": 50.0, "wer_ortho": 60.0}
trainer.train()
"""


@pytest.fixture
def init(cli, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))
    monkeypatch.setenv("BATCHES", str(tmp_path_factory.mktemp("log") / "batches"))

    def call(code, *flags, expect=0):
        (tmp_path / "train.py").write_text(code)
        before = files_in(tmp_path)
        status, output, errors = cli("init", "--from", "train.py", *flags)
        assert status == expect, errors
        after = files_in(tmp_path)
        assert bool(after.pop(tmp_path / "space.yaml", None)) == (not expect)
        assert after == before
        return errors if expect else (load_space(tmp_path / "space.yaml").spec, output)

    return call


def test_a_script_gives_its_values_its_length_and_its_metric_and_changes_no_file(init, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "old.txt").write_text("mine")
    spec, _ = init(TRAINER + WRITES + WITH_WER)

    assert (spec.command, spec.script) == (["python", "train.py"], "train.py")
    assert spec.config == {"learning_rate": 0.01, "warmup_steps": 3, "max_grad_norm": 0.5, "max_steps": 12}
    assert (spec.metric, spec.goal.mode) == ("eval_wer", "min")  # though the Trainer takes a higher WER to be better
    assert spec.max_epochs == 3
    assert not (tmp_path / "logs").exists()


def test_a_script_gets_its_arguments_and_is_told_of_its_held_out_rows(init):
    code = TRAINER + 'trainer = make(learning_rate=float(sys.argv[1]), eval_strategy="no")\n'
    spec, output = init(code + "trainer.eval_dataset = None\ntrainer.train()", "--command", "python train.py 0.03")

    assert (spec.command, spec.baseline["learning_rate"]) == (["python", "train.py", "0.03"], 0.03)
    assert "holds out the same 3 rows" in output


def test_a_lightning_script_gives_its_optimizers_rate(init):
    spec, _ = init(LIGHTNING + "train(Validating(), loader(0, 40), loader(600, 616))")
    assert spec.config == {"learning_rate": 0.01, "gradient_clip_val": 1.0, "max_epochs": 2}
    assert (spec.metric, spec.goal.mode, spec.max_epochs) == ("val_loss", "min", 2)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import argparse; p = argparse.ArgumentParser(); p.add_argument('data'); p.parse_args()", "--command"),
        ("raise FileNotFoundError('no corpus.txt')", "no corpus.txt"),
        ("print('Log in first'); raise SystemExit(1)", "Log in first"),
        ("print('loss=1')", "tuner init own_command"),
    ],
    ids=["arguments", "crash", "printed", "own loop"],
)
def test_a_script_that_does_not_come_to_train_is_told_why(init, code, words):
    assert words in init(code, expect=2)


def test_a_loop_of_the_scripts_own_is_stopped_before_its_first_update(init):
    code = "import torch\ntorch.optim.SGD([torch.zeros(1)], 0.1).step()\nraise RuntimeError('it has trained')"
    assert "tuner init own_command" in init(code, expect=2)


def test_a_token_in_the_line_at_which_a_script_fails_is_not_shown(init):
    errors = init(f"login('{TOKEN}')", expect=2)
    assert "NameError" in errors
    assert TOKEN[3:] not in errors


def test_a_token_in_the_command_is_not_shown_in_the_note_on_guesses(cli, tmp_path):
    (tmp_path / "sft.yaml").write_text("model_name_or_path: m\ndataset_name: d\nlearning_rate: 0.001\n")
    command = f"HF_TOKEN={TOKEN} trl sft --config sft.yaml"
    status, output, errors = cli("init", "--from", "sft.yaml", "--no-start", "--command", command)

    assert status == 0, errors
    assert "guessed" in output
    assert TOKEN[3:] not in output + errors


def test_a_score_is_found_that_a_module_does_not_log_in_the_sanity_check(init):
    code = """
class Quiet(Model):
    def validation_step(self, x, index):
        assert index < 2
        if not self.trainer.sanity_checking:
            self.log_dict({"val_loss": 1.0, "val_score": 1.0})
    def configure_callbacks(self):
        return lightning.pytorch.callbacks.EarlyStopping("val_score", mode="max")
tuner = lightning.pytorch.tuner.Tuner(lightning.Trainer(accelerator="cpu", limit_val_batches=0))
tuner.lr_find(Model(), loader(0, 40), num_training=2, update_attr=False)  # whose updates are no loop of its own
train(Quiet(), loader(0, 40), loader(600, 616))
"""
    spec, _ = init(LIGHTNING + code)
    assert (spec.metric, spec.goal.mode) == ("val_score", "max")


def test_a_script_that_imports_tuner_changes_no_file_either(init, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "old.txt").write_text("mine")
    assert "does not train" in init("import os, tuner" + WRITES, expect=2)


def test_a_cache_in_the_project_works_and_leaves_no_lock_behind(init, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": 1}\n')
    code = "import datasets\ndatasets.load_dataset('json', data_files='rows.jsonl', cache_dir='cache').map(dict)"

    assert "does not train" in init(code, expect=2)
    assert not (tmp_path / "cache").exists()
