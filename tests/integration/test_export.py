import json

import numpy as np
import pytest
import torch
import transformers

import tuner.torch
from tests.helpers import hf_script, tiny_text
from tests.helpers.exports import BASE, HF_WSD, LINEAR_8
from tests.helpers.training import fitted, schedule
from tuner.trainers.registry import recognize
from tuner.training.tasks.lm.blocks import BlockMaker
from tuner.training.tasks.lm.texts import Columns, read_examples

EXPORTABLE = [{"schedule": name} for name in ("constant", "linear", "cosine", "inverse_sqrt", "noam")]
EXPORTABLE += [{"schedule": name, "lr_decay": decay} for name in ("linear", "cosine") for decay in (0.1, 1)]
EXPORTABLE += [{"schedule": "linear", "warmup_steps": 0, "warmup_ratio": 0.11}]
EXPORTABLE += [{"schedule": "wsd", "decay_ratio": ratio} for ratio in (0, 0.2, 0.33, 0.9)]
EXPORTABLE += [{"schedule": "wsd", "lr_decay": 0.1} | keys for keys in ({"start_lr": 1e-3}, {"warmup_steps": 0})]


@pytest.mark.parametrize("keys", EXPORTABLE, ids=str)
def test_a_real_trainer_follows_our_rate_at_every_update(export, tmp_path, keys):
    exported = json.loads(export(BASE | keys, "--to", "hf")[0])
    settings = {"max_steps": 40, "logging_steps": 1, "save_strategy": "no", "disable_tqdm": True} | exported
    trainer = hf_script.train(transformers.TrainingArguments(tmp_path / "out", **settings))
    ours = schedule(40, 16, **{key: value for key, value in (BASE | keys).items() if key != "grad_clip"})
    logged = [row["learning_rate"] for row in trainer.state.log_history if "learning_rate" in row]
    assert logged == pytest.approx([ours.rate(step) for step in range(40)], rel=1e-9)
    assert trainer.args.max_grad_norm == 0.5
    assert [recognize(exported).schedule(40).rate(step) for step in range(40)] == pytest.approx(logged)


def test_plateau_exports_to_transformers_own(export):
    config = {"learning_rate": 1.0, "schedule": "plateau", "lr_decay": 0.3, "lr_decay_patience": 1, "min_lr": 0.1}
    exported = json.loads(export(config, "--to", "hf")[0])
    optimizers = [torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0) for _ in range(2)]
    theirs = transformers.get_scheduler(
        exported["lr_scheduler_type"], optimizers[0], scheduler_specific_kwargs=exported["lr_scheduler_kwargs"]
    )
    ours = tuner.torch.build_scheduler(optimizers[1], config)
    for value in [5, 4, 4, 4, 3.99999, 5, 5, 5, 5]:
        optimizers[1].step()
        ours.step()
        ours.validated(value)
        theirs.step(value)
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr())
    assert ours.get_last_lr() == [0.1]


@pytest.mark.parametrize("written", [dict, json.dumps])
@pytest.mark.parametrize("more", [{}, {"min_lr_ratio": 0.25}, *({"num_stable_steps": n} for n in (0, 10, 31))], ids=str)
@pytest.mark.filterwarnings("ignore:Both num_training_steps")
def test_transformers_wsd_is_read_as_transformers_does(export, written, more):
    optimizers = [torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0) for _ in range(2)]
    theirs = transformers.get_scheduler("warmup_stable_decay", optimizers[0], 4, 40, LINEAR_8 | more)
    config = HF_WSD | {"lr_scheduler_kwargs": written(LINEAR_8 | more)}
    ours = tuner.torch.build_scheduler(optimizers[1], config, 40)
    translated = recognize(json.loads(export(config | {"grad_clip": 1}, "--to", "hf")[0])).schedule()
    for step in range(40):
        assert [*ours.get_last_lr(), translated.rate(step)] == pytest.approx(theirs.get_last_lr() * 2)
        for part in (*optimizers, ours, theirs):
            part.step()


@pytest.mark.parametrize("name", ["inverse_sqrt", "constant"])
def test_the_exported_config_follows_the_winners_loss_for_a_whole_run(export, tmp_path, name):
    """Each update has all the data, so that the order of the examples does not matter."""
    model = tiny_text.llama(tmp_path / "model")
    rows = [{"prompt": f"{word}:", "completion": word[::-1]} for word in ("stop", "drawer", "on", "level")]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = dict.fromkeys(("train", "dev"), str(tmp_path / "rows.jsonl")) | {"block_size": 100}
    config = BASE | {"model": str(model), "data": data, "schedule": name, "batch_size": 4, "max_epochs": 40}
    ours = fitted(config | {"task": "lm", "threads": 1})
    exported = json.loads(export(config, "--to", "hf", train="lm", max_epochs=40)[0])

    maker = BlockMaker(transformers.AutoTokenizer.from_pretrained(model), 100)
    blocks = maker.blocks(read_examples(data["train"], "train", Columns()), None)
    examples = [
        {"input_ids": one.ids.tolist(), "labels": np.where(one.predicted, one.ids, -100).tolist()} for one in blocks
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, pad_token="</s>", padding_side="right")
    theirs = transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(model),
        transformers.TrainingArguments(tmp_path / "out", logging_steps=1, save_strategy="no", **exported),
        transformers.DataCollatorForSeq2Seq(tokenizer),
        train_dataset=examples,
    )
    theirs.train()
    losses = [row["loss"] for row in theirs.state.log_history if "loss" in row]
    assert losses == pytest.approx([report["train_loss"] for report in ours.reports], rel=2e-3)
    assert losses[-1] < losses[0] / 2
