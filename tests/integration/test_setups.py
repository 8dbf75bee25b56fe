"""A trial says what it trains with, and its score is the dev set's."""

import json
import math
import subprocess
import sys

import pytest
import transformers

from tests.helpers import tiny_text
from tests.helpers.searches import ROOT, events_of, python_path, run_tuner, summary_of, write_project
from tests.helpers.trainer_programs import TRAINER, Worker, files_in
from tuner.parts import add_parts
from tuner.reports.program import Refused

RATE = {"learning_rate": {"type": "float", "low": 1e-3, "high": 0.1}}


def search(folder, code, environment, *flags, expect=0, **keys):
    usual = {"train": None, "command": "python f.py", "metric": "eval_loss", "max_epochs": 3, "space": RATE}
    write_project(folder, **usual | {"config": {"learning_rate": 0.01}} | keys)
    (folder / "f.py").write_text(TRAINER + code)
    environment = environment | {"PYTHONPATH": python_path(ROOT)}
    return run_tuner("run", "s.yaml", "--no-dashboard", *flags, cwd=folder, env=environment, expect=expect)


@pytest.mark.slow
def test_a_rate_that_is_written_in_is_named_before_any_update(tmp_path, one_ray):
    out = search(tmp_path, "make(learning_rate=0.05).train()", one_ray, expect=1, search={"concurrency": 1}).stdout

    assert "learning_rate does not reach its trainer, which has 0.05" in " ".join(out.split())
    summary = summary_of(tmp_path / "runs/s")
    assert (summary["best"], summary["trainings"]["total"]) == (None, 0)
    setup = next(event["setup"] for event in events_of(tmp_path / "runs/s") if event["event"] == "setup")
    facts = {"rates": [0.05], "schedule": "linear, warmup 0", "updates": 12, "first_update": 0, "batch": 8}
    facts |= {"ranks": 1, "seed": 42, "versions": {"transformers": transformers.__version__}}
    assert facts.items() <= setup.items()


@pytest.mark.slow
def test_data_that_no_file_shows_is_refused_when_it_has_changed_and_nothing_is_lost(tmp_path, one_ray):
    code = """
trainer = make(learning_rate=float(sys.argv[1].partition("=")[2]))
trainer.train_dataset = trainer.train_dataset[int(os.environ["FIRST_ROW"]):][:24]
trainer.train()
"""
    search(tmp_path, code, one_ray | {"FIRST_ROW": "0"}, "--trials", 1, env=["FIRST_ROW"])
    done = search(tmp_path, code, one_ray | {"FIRST_ROW": "12"}, "--trials", 2, env=["FIRST_ROW"], expect=2)

    assert "the rows of the training set" in done.stderr
    assert summary_of(tmp_path / "runs/s")["best"]["trial"] == 0


def test_folds_are_refused_as_one_curve(tmp_path, one_ray):
    code = """
for fold in range(2):
    trainer = make(f"fold{fold}", eval_strategy="no", num_train_epochs=1)
    trainer.eval_dataset = trainer.eval_dataset[fold::8]
    trainer.train()
    trainer.evaluate()
"""
    search(tmp_path, code, one_ray, "--trials", 1, max_epochs=2, expect=1)

    assert "folds cannot be ranked as one curve" in summary_of(tmp_path / "runs/s")["conclusion"]


def test_only_the_trainers_own_dev_set_counts_and_the_users_old_checkpoint_is_not_resumed(tmp_path):
    code = """
trainer = make(eval_strategy="no", save_steps=4)
trainer.train(transformers.trainer_utils.get_last_checkpoint("out"))
on_train = trainer.evaluate(trainer.train_dataset[:16])["eval_loss"]
json.dump([on_train, trainer.evaluate()["eval_loss"]], open("truth.json", "w"))
"""
    (tmp_path / "out/checkpoint-12").mkdir(parents=True)
    (tmp_path / "out/checkpoint-12/trainer_state.json").write_text('{"global_step": 12}')

    worker = Worker(tmp_path, TRAINER + code, max_epochs=1).run()

    on_train, on_dev = worker.truth
    assert worker.curve == [on_dev] != [on_train]
    assert worker.setups[0].first_update == 0
    assert "A trial starts afresh" in worker.notes


def test_a_checkpoint_that_may_be_meant_as_the_model_ends_the_search(tmp_path):
    with pytest.raises(Refused, match="resumes from pretrained/checkpoint-5"):
        Worker(tmp_path, TRAINER + "make().train('pretrained/checkpoint-5')").run()


def test_the_training_set_is_never_the_dev_set(tmp_path):
    code = """
import torch
def rows(first, count):
    tokens = [torch.tensor([n // 8, n % 8, 1]) for n in range(first, first + count)]
    return [{"input_ids": row, "labels": row} for row in tokens]
sizes = []
for dev in (rows(0, 10), {"seen": rows(0, 10), "unseen": rows(40, 10)}):
    trainer = make(num_train_epochs=1)
    trainer.train_dataset, trainer.eval_dataset = rows(0, 40), dev
    trainer.train()
    sizes.append(len(trainer.train_dataset))
json.dump(sizes, open("truth.json", "w"))
"""
    worker = Worker(tmp_path, TRAINER + code).run()

    assert worker.truth == [36, 40]
    assert "hold out 4 of its 40 rows" in worker.notes
    assert [{name: dev.rows for name, dev in setup.dev.items()} for setup in worker.setups] == [{"": 4}, {"unseen": 10}]


def test_lightning_on_its_training_rows_is_refused(tmp_path):
    code = """
import lightning
from tests.helpers.lightning_script import fit
original = lightning.Trainer.fit
lightning.Trainer.fit = lambda trainer, model, train, dev, **options: original(trainer, model, train, train)
fit(lightning)
"""
    with pytest.raises(Refused, match="evaluates on its training data"):
        Worker(tmp_path, code, metric="val_loss").run()


def test_a_ctc_loss_has_no_perplexity_and_a_processor_that_is_saved_apart_joins_the_checkpoint(tmp_path):
    tiny_text.llama_tokenizer().save_pretrained(tmp_path / "out")
    mine = files_in(tmp_path / "out")
    code = """
import torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained("out")
tokenizer.add_tokens(["new"])
tokenizer.save_pretrained("out")
assert "new" in transformers.AutoTokenizer.from_pretrained("out").get_vocab()
sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, conv_dim=[8],
             conv_kernel=[8], conv_stride=[8], num_conv_pos_embedding_groups=1, mask_time_prob=0)
model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes))
train, dev = ([{"input_values": torch.randn(64), "labels": torch.tensor([1, 2])}] for _ in range(2))
args = transformers.TrainingArguments("out", num_train_epochs=1, eval_strategy="epoch", use_cpu=True)
transformers.Trainer(model, args, train_dataset=train, eval_dataset=dev).train()
transformers.Wav2Vec2FeatureExtractor().save_pretrained("final")
"""
    worker = Worker(tmp_path, code, max_epochs=1).run()
    add_parts(tmp_path / "trial", checkpoint := worker.checkpoints[0])

    assert math.isfinite(worker.curve[0])
    assert not [name for name in worker.reports[0] if "perplexity" in name]
    assert "new" in transformers.PreTrainedTokenizerFast.from_pretrained(checkpoint).get_vocab()
    transformers.AutoFeatureExtractor.from_pretrained(checkpoint)
    assert files_in(tmp_path / "out") == mine


def test_trl_evaluates_on_validation_and_says_which_settings_its_loss_has(tmp_path):
    tiny_text.llama(tmp_path / "tiny")
    (tmp_path / "data").mkdir()
    for split, count in {"train": 4, "validation": 3, "test": 2}.items():
        rows = [{"prompt": f"{split} {'a' * n}:", "chosen": "yes", "rejected": "no"} for n in range(count)]
        (tmp_path / f"data/{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = {"model_name_or_path": "tiny", "dataset_name": "data", "num_train_epochs": 1, "eval_strategy": "epoch"}
    config |= {"use_cpu": True, "bf16": False, "report_to": "none", "output_dir": "out"}
    command = [sys.executable, "-m", "trl.scripts.dpo", "--config", "${config}"]

    worker = Worker(tmp_path, "", command, config=config, space={"beta": {"choices": [0.1]}}, max_epochs=1)
    (setup,) = worker.run(params={"beta": 0.1}).setups

    assert (setup.dev_split, setup.dev[""].rows, setup.loss_keys) == ("validation", 3, ["beta"])
    assert setup.versions.keys() == {"trl", "transformers"}
    assert str(tmp_path / "data/train.jsonl") in worker.files


def test_a_shuffle_by_the_seed_leaves_confirmation_the_dev_set_and_a_hub_models_commit_is_kept(tmp_path):
    snapshot = tmp_path / "hub/models--me--tiny/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    code = f"""
import datasets
open("{snapshot}/config.json").read()
trainer = make(num_train_epochs=1)
rows = datasets.Dataset.from_list([dict.fromkeys(("input_ids", "labels"), [n // 8, n % 8]) for n in range(64)])
split = rows.shuffle(seed=trainer.args.seed).train_test_split(8, shuffle=False)
trainer.train_dataset, trainer.eval_dataset = split["train"], split["test"]
trainer.train()
"""
    first, again = (Worker(tmp_path, TRAINER + code, confirm=True).run(seed=seed).setups[0] for seed in (None, 5))

    assert (first.seed, again.seed) == (42, 5)
    assert first.dev[""].digest
    assert first.dev == again.dev
    assert first.versions["me/tiny"] == "a" * 40


def test_a_programs_imports_and_patterns_refuse_a_resume_and_its_usual_output_folder_does_not(tmp_path, one_ray):
    project = tmp_path / "experiment"
    write_project(project, train=None, command="python f.py ${args} --out ${trial_dir} --log all.txt", max_epochs=1)
    (tmp_path / "model.py").write_text("OFFSET = 0")
    (project / "shard-1.txt").write_text("1")
    (project / "f.py").write_text("""
import argparse, glob, pathlib, sys
sys.path.append("..")
import model
parser = argparse.ArgumentParser()
parser.add_argument("--x", type=float, default=0)
parser.add_argument("--out", default="checkpoints")
parser.add_argument("--log", default="all.txt")
args = parser.parse_args()
print(args.x, file=open(args.log, "a"))
pathlib.Path(args.out).mkdir(exist_ok=True)
pathlib.Path(args.out, "model.txt").write_text(str(args.x))
print("wer:", args.x + model.OFFSET + sum(int(open(name).read()) for name in glob.glob("shard-*.txt")))
""")

    def run(trials, expect=0):
        return run_tuner("run", "s.yaml", "--no-dashboard", "--trials", trials, cwd=project, env=one_ray, expect=expect)

    subprocess.run([sys.executable, "f.py"], cwd=project, check=True)
    run(1)
    subprocess.run([sys.executable, "f.py", "--x=0.5"], cwd=project, check=True)  # the user trains with the result
    run(2)
    (tmp_path / "model.py").write_text("OFFSET = -1")
    (project / "shard-2.txt").write_text("-1")

    assert f"{tmp_path}/model.py\n  shard-2.txt\n" in run(3, expect=2).stderr


def test_a_warmup_by_hand_a_sparse_batch_and_a_counter_that_does_not_pickle_are_no_fault(tmp_path):
    code = """
import collections, lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.seen = collections.defaultdict(lambda: [])
    def training_step(self, batch, index):
        self.trainer.optimizers[0].param_groups[0]["lr"] = 0.3 * min(1, self.global_step / 2)
        return self.layer(batch.to_dense()).square().mean()
    def validation_step(self, batch, index):
        self.log("val_loss", self.layer(batch.to_dense()).square().mean(), batch_size=2)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)
def loader():
    return torch.utils.data.DataLoader(torch.randn(4, 4), 2, collate_fn=lambda rows: torch.stack(rows).to_sparse())
lightning.Trainer(max_epochs=2, logger=False, accelerator="cpu").fit(Model(), loader(), loader())
"""
    worker = Worker(tmp_path, code, metric="val_loss", max_epochs=2, space=RATE).run()

    assert len(worker.curve) == 2
    assert worker.setups[0].values == {"learning_rate": [0.3]}


def test_a_model_that_cannot_be_saved_is_still_scored(tmp_path):
    code = """
def fail(*_, **__):
    raise RuntimeError("Some tensors share memory")
transformers.Trainer._save = fail
make(save_strategy="no").train()
"""
    worker = Worker(tmp_path, TRAINER + code, max_epochs=3).run()

    assert worker.checkpoints == [None] * 3
    assert "trials keep none" in worker.notes


def test_adapters_that_the_program_has_merged_load_as_its_own_output_does(tmp_path):
    code = """
import peft
from tests.helpers.hf_script import new_model
model = new_model()
model.save_pretrained("base")
model.resize_token_embeddings(10)
trainer = make(num_train_epochs=2)
trainer = transformers.Trainer(peft.get_peft_model(model, peft.LoraConfig(r=2)), trainer.args,
                               train_dataset=trainer.train_dataset, eval_dataset=trainer.eval_dataset)
trainer.label_names = ["labels"]
trainer.train()
trainer.model.merge_and_unload().save_pretrained("merged")
"""
    earlier, last = Worker(tmp_path, TRAINER + code, max_epochs=2).run().checkpoints
    for checkpoint in (earlier, last):
        add_parts(tmp_path / "trial", checkpoint)

    own = tmp_path / "trial/project_files/merged/model.safetensors"
    assert (last / "model.safetensors").read_bytes() == own.read_bytes()
    assert transformers.AutoModelForCausalLM.from_pretrained(last).config.vocab_size == 10
    assert not (earlier / "model.safetensors").exists()  # the merged model is not that epoch's
