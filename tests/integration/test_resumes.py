"""A resumed trial is the same training, or it is not resumed."""

import json
import subprocess
import sys

import pytest
import transformers

from tests.helpers import tiny_text
from tests.helpers.searches import events_of, run_tuner, write_project
from tests.helpers.trainer_programs import TRAINER, Worker

LIGHTNING = """
import json, lightning, torch
from torch.utils.data import DataLoader
lightning.seed_everything(0)

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
        self.losses = []

    def training_step(self, batch, index):
        return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index))

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            self.losses.append(self.trainer.callback_metrics["val_loss"].item())

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss"}}

train, dev = DataLoader(torch.randn(64, 4), 8, shuffle=True, generator=GENERATOR), DataLoader(torch.randn(16, 4), 8)
trainer = lightning.Trainer(max_epochs=3, val_check_interval=0.5, logger=False, enable_progress_bar=False,
                            enable_checkpointing=False, accelerator="cpu")
trainer.fit(model := Model(), train, dev)
json.dump({"losses": model.losses}, open("truth.json", "w"))
"""


def losses_alone(folder, *arguments):
    subprocess.run([sys.executable, "p.py", *arguments], cwd=folder, check=True)
    losses = json.loads((folder / "truth.json").read_text())["losses"]
    (folder / "truth.json").unlink()
    return losses


@pytest.mark.slow
def test_lightning_goes_on_inside_a_pass_and_between_two_with_the_batches_that_it_would_have_had(tmp_path):
    worker = Worker(tmp_path, "GENERATOR = None" + LIGHTNING, metric="val_loss", max_epochs=6)

    worker.run(stop_after=1).run(stop_after=4).run()

    assert worker.differences == []
    assert worker.trained == 6
    assert worker.curve == losses_alone(tmp_path)


@pytest.mark.slow
def test_a_loader_that_cannot_be_brought_back_makes_the_trial_start_over(tmp_path):
    code = "import torch; GENERATOR = torch.Generator().manual_seed(1)" + LIGHTNING
    worker = Worker(tmp_path, code, metric="val_loss", max_epochs=6)

    worker.run(stop_after=3).run()

    assert worker.differences == ["the next batch"]
    assert worker.curve == losses_alone(tmp_path)


@pytest.mark.slow
def test_a_trainers_callbacks_keep_their_counts_and_its_data_is_skipped(tmp_path):
    code = """
class Counter(transformers.TrainerCallback):
    seen = None
    def on_evaluate(self, args, state, control, **_):
        self.seen = (self.seen or 0) + 1
        control.should_training_stop |= self.seen == 4
trainer = make(eval_strategy="steps", eval_steps=3, num_train_epochs=6, ignore_data_skip=True)
trainer.add_callback(Counter())
trainer.train()
tell(trainer)
"""
    whole = Worker(tmp_path, TRAINER + code, max_epochs=8).run().curve
    worker = Worker(tmp_path, TRAINER + code, max_epochs=8).run(stop_after=2).run()

    assert len(whole) == 4
    assert (worker.curve, worker.trained, worker.differences) == (whole, 4, [])
    assert not worker.can_resume  # it would train on, though its callback has stopped it


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "difference"),
    [
        ("transformers.Trainer._load_optimizer_and_scheduler = lambda *_: None", "the learning rate"),
        ("transformers.Trainer._load_from_checkpoint = lambda *_: None", "the restored model's score"),
    ],
    ids=["optimizer", "model"],
)
def test_a_resume_that_loses_a_part_starts_over(tmp_path, damage, difference):
    code = f"{damage}\ntrainer = make()\ntrainer.train()\ntell(trainer)"

    worker = Worker(tmp_path, TRAINER + code, max_epochs=3).run(stop_after=1).run()

    assert worker.differences == [difference]
    assert worker.curve == worker.truth["losses"]
    assert worker.trained == 4


def test_save_only_model_is_honoured_where_the_optimizer_cannot_be_saved(tmp_path):
    code = """
def fail(*_):
    raise NotImplementedError("this optimizer is sharded")
transformers.Trainer._save_optimizer_and_scheduler = fail
make(save_only_model=True).train()
"""
    worker = Worker(tmp_path, TRAINER + code, max_epochs=3).run(stop_after=2)

    assert not worker.can_resume
    assert "no trial is paused" in worker.notes
    transformers.AutoModelForCausalLM.from_pretrained(worker.checkpoints[-1])


@pytest.mark.slow
def test_lora_dpo_has_the_curve_of_an_unbroken_run_whatever_this_version_restores(tmp_path):
    """transformers 5.17 loads only the reference adapter, so there the trial starts over."""
    tiny_text.llama(tmp_path / "tiny")
    code = """
import json, datasets, peft, transformers, trl
transformers.set_seed(0)
def rows(words):
    return datasets.Dataset.from_list([{"prompt": f"say {word}:", "chosen": "yes", "rejected": "no"} for word in words])
model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained("tiny"), peft.LoraConfig(r=2))
args = trl.DPOConfig("out", learning_rate=0.05, num_train_epochs=3, per_device_train_batch_size=2, use_cpu=True,
                     bf16=False, eval_strategy="epoch", report_to="none", gradient_checkpointing=False)
trainer = trl.DPOTrainer(model, args=args, train_dataset=rows("abcdef"), eval_dataset=rows("gh"),
                         processing_class=transformers.AutoTokenizer.from_pretrained("tiny"))
trainer.train()
losses = [row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row]
json.dump({"losses": losses}, open("truth.json", "w"))
"""
    worker = Worker(tmp_path, code, max_epochs=3).run(stop_after=1).run()

    assert worker.curve == losses_alone(tmp_path)
    assert worker.curve[-1] < worker.curve[0]
    assert bool(worker.differences) == transformers.__version__.startswith("5.17.")


def test_a_function_whose_resume_fails_its_check_starts_over_at_once_on_its_worker(tmp_path, one_ray):
    code = """
        def train(config):
            if tuner.last_checkpoint():
                tuner.session.start_over("the model")  # as the callbacks do
            for epoch in range(1, 5):
                with tuner.new_checkpoint() as folder:
                    tuner.report(wer=1 / epoch, checkpoint=folder)
                if epoch == 2 and not Path("died").exists():
                    Path("died").touch()
                    os._exit(1)
    """
    write_project(tmp_path, code, search={"trials": 1})

    out = run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout

    events = events_of(tmp_path / "runs/s")
    assert [event["epoch"] for event in events if event["event"] == "report"] == [1, 2, 1, 2, 3, 4]
    assert [event["event"] for event in events].count("lost") == 1
    assert "the model was not what it had been" in " ".join(out.split())
