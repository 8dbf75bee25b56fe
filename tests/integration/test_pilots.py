"""Programs that know nothing of tuner are made into pilots: a share of the data, all passes, the whole schedule."""

import collections
import json

import pytest

from tests.helpers.trainer_programs import Worker

# Both programs write a line for each update, with its rows and its rate. Row n holds the number n.
SHARED = """
import json, torch

def log(x, optimizer):
    with open(os.environ["UPDATES"], "a") as file:
        print(json.dumps({"rows": x[:, 0].int().tolist(), "rate": optimizer.param_groups[0]["lr"]}), file=file)

class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows
    def __iter__(self):
        return iter(self.rows)
"""
TRAINER = f"""import os, transformers{SHARED}
class Model(torch.nn.Linear):
    def forward(self, x, labels):
        if self.training:
            log(x, trainer.optimizer)
        return {{"loss": (super().forward(x / 512).squeeze(-1) - labels).square().mean()}}

rows = [{{"x": torch.tensor([float(n)]), "labels": torch.tensor(n / 256)}} for n in range(512)]
dev = [{{"x": row["x"] + 0.5, "labels": row["labels"]}} for row in rows]

def train(data, **keys):
    global trainer
    usual = dict(learning_rate=0.01, warmup_steps=64, per_device_train_batch_size=4, use_cpu=True)
    usual |= dict(eval_strategy="steps", eval_steps=128, save_steps=128, load_best_model_at_end=True)
    arguments = transformers.TrainingArguments("out", **usual | keys)
    stopping = [transformers.EarlyStoppingCallback(3)]
    trainer = transformers.Trainer(Model(1, 1), arguments, train_dataset=data, eval_dataset=dev, callbacks=stopping)
    trainer.train()
    open(os.environ["UPDATES"] + ".after", "w")
"""
LIGHTNING = f"""import os, lightning{SHARED}
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def loss(self, x):
        return (self.layer(x / 512) - x / 256).square().mean()
    def training_step(self, x, index):
        log(x, self.optimizers())
        return self.loss(x)
    def validation_step(self, x, index):
        self.log("val_loss", self.loss(x))
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 64, (384 - step) / 320))
        return [optimizer], [{{"scheduler": scheduler, "interval": "step"}}]

rows = [torch.tensor([float(n)]) for n in range(512)]

def train(data, max_steps=-1, num_train_epochs=None):
    loader = torch.utils.data.DataLoader(data, batch_size=4, shuffle=isinstance(data, list))
    trainer = lightning.Trainer(max_steps=max_steps, max_epochs=num_train_epochs, accelerator="cpu")
    trainer.fit(Model(), loader, torch.utils.data.DataLoader(rows, batch_size=8))
    open(os.environ["UPDATES"] + ".after", "w")
"""
HUB_STREAM = "__import__('datasets').Dataset.from_list(rows).to_iterable_dataset().with_format('torch')"


@pytest.mark.parametrize(
    ("program", "call"),
    [
        (TRAINER, "train(rows, num_train_epochs=3)"),
        (TRAINER, "train(rows, max_steps=384)"),
        (TRAINER, "train(Stream(rows), max_steps=384)"),
        (TRAINER, f"train({HUB_STREAM}, max_steps=384)"),
        (LIGHTNING, "train(rows, num_train_epochs=3)"),
        (LIGHTNING, "train(rows, max_steps=384)"),
        (LIGHTNING, "train(Stream(rows), max_steps=384)"),
    ],
    ids=["passes", "updates", "stream", "datasets stream", "lightning", "lightning updates", "lightning stream"],
)
def test_a_pilot_makes_every_pass_over_a_sixteenth_under_the_whole_schedule(tmp_path, monkeypatch, program, call):
    monkeypatch.setenv("UPDATES", str(log := tmp_path / "updates"))
    (project := tmp_path / "project").mkdir()
    worker = Worker(project, program + call, command=("python", "p.py"), max_epochs=3).run(kind="pilot")
    updates = [json.loads(line) for line in log.read_text().splitlines()]

    # The whole run has three passes over 512 rows, in 384 updates.
    seen = collections.Counter(row for update in updates for row in update["rows"])
    assert (len(updates), len(seen), set(seen.values())) == (24, 32, {3})
    assert "Stream" in call or "iterable" in call or max(seen) > 256
    # Its rate climbs for a sixth of the run, and then falls to 0.
    rates = [0.01 * min(step / 4, (24 - step) / 20) for step in range(24)]
    assert [update["rate"] for update in updates] == pytest.approx(rates)
    assert [(report["step"], report["pilot_share"]) for report in worker.reports] == [(n, 1 / 16) for n in (8, 16, 24)]
    # Nothing is saved, and what the program does with its trained model is not done.
    assert not any(worker.checkpoints)
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".safetensors", ".ckpt", ".after")]
