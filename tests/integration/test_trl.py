"""Three commands take a real TRL config to a tuned one and a model, and change no file of the user's."""

import json

import pytest
import transformers
import yaml

from tests.helpers import tiny_text
from tests.helpers.searches import events_of, run_tuner, summary_of
from tests.helpers.trainer_programs import files_in

CONFIG = """# ours
model_name_or_path: mine/tiny
dataset_name: mine/data
output_dir: mine/out  # the model in production
learning_rate: 1.0e-3
num_train_epochs: 1
per_device_train_batch_size: 2
use_cpu: true
bf16: false
report_to: none
"""
LORA = "use_peft: true\nlora_r: 2\n"


@pytest.mark.slow
@pytest.mark.parametrize(("method", "more"), [("sft", LORA), ("dpo", "")], ids=["sft", "dpo"])
def test_from_the_trainers_file_to_a_tuned_one(tmp_path, cli, one_ray, method, more):
    for name in ("data", "out"):
        (tmp_path / "mine" / name).mkdir(parents=True)
    tiny_text.llama(tmp_path / "mine/tiny")
    row = {"prompt": "say:"} | ({"completion": "yes"} if method == "sft" else {"chosen": "yes", "rejected": "no"})
    for split, count in {"train": 20, "test": 2}.items():
        (tmp_path / f"mine/data/{split}.jsonl").write_text((json.dumps(row) + "\n") * count)
    (tmp_path / "mine/out/model.safetensors").write_text("mine")
    (tmp_path / "mine/c.yaml").write_text(CONFIG + more)
    before = files_in(tmp_path / "mine")

    assert f"trl {method} " in cli("init", "--from", "mine/c.yaml")[1]
    flags = ["--set", "confirm=false", "--set", "asha=false", "--set", "search.enqueue=[{learning_rate: 0.005}]"]
    run_tuner("run", "space.yaml", "--no-dashboard", "--trials", 2, *flags, cwd=tmp_path, env=one_ray)
    tuned = cli("export", run := tmp_path / "runs/space", "--into", "mine/c.yaml")[1]

    summary = summary_of(run)
    assert [trial["epochs"] for trial in summary["trials"]] == [2, 2]  # a third would cost over 5% of this training
    assert all(event["checkpoint"] for event in events_of(run) if event["event"] == "report")
    assert summary["best"]["trial"] == 1
    defaults = {"max_grad_norm": 1.0, "warmup_steps": 0.0}  # which are not added to the file unless they change
    assert defaults | yaml.safe_load(tuned) == yaml.safe_load(CONFIG + more) | summary["best"]["params"]
    assert "# the model in production" in tuned
    assert yaml.safe_load((run / "best_config.yaml").read_text()) == defaults | yaml.safe_load(tuned)
    transformers.AutoModelForCausalLM.from_pretrained(run / "best_checkpoint")
    transformers.AutoTokenizer.from_pretrained(run / "best_checkpoint")
    assert files_in(tmp_path / "mine") == before
