"""LoRA, and the other settings of a pretrained model."""

import json
import re
import subprocess
import sys

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.helpers.configs import KINDS, tensors_kept_for_backward
from tests.helpers.searches import curve_of, run_tuner, summary_of
from tests.helpers.training import fitted, gradient, trainer_of
from tuner.errors import InputError
from tuner.space import yaml_io
from tuner.training import shipping, tasks
from tuner.training.evaluate import evaluate
from tuner.training.pretrained import hub
from tuner.training.tasks.asr import audio

LORA = {"lora": {"rank": 2, "alpha": 6}}


def plain_loss(kind, model, trainer, indices):
    """The summed loss of these examples, as a user of transformers would compute it."""
    split = trainer.data.splits["train"]
    total = 0
    for index in indices:
        if kind == "lm":
            ids = torch.tensor(split.blocks[index]).long()[None]
            inputs = {"input_ids": ids, "labels": ids}
        elif kind == "translation":
            source, target = (torch.tensor(side[index]).long()[None] for side in (split.sources, split.targets))
            inputs = {"input_ids": source, "labels": target[:, 1:].clone()}
        else:
            inputs = trainer.task.extractor(audio.read(split.clips[index]), sampling_rate=16000, return_tensors="pt")
            inputs["labels"] = torch.tensor([split.labels[index]])
        if kind == "whisper":
            prompt = trainer.data.labeller.prompt
            inputs["decoder_input_ids"] = torch.tensor([prompt + split.labels[index][:-1]])
            inputs["labels"] = torch.tensor([[-100] * (len(prompt) - 1) + split.labels[index]])
        total += model(**inputs).loss * (1 if kind == "ctc" else split.tokens[index])
    return total


@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradient_equal_plain_pefts(configs, kind, tmp_path):
    trainer = fitted(configs[kind] | LORA)  # so that no adapter is zero
    trainer.task.save(tmp_path)
    loader = getattr(transformers, type(trainer.model).__name__)
    options = {"vocab_size": trainer.model.config.vocab_size} if kind == "ctc" else {}
    base = loader.from_pretrained(configs[kind]["model"], **options)
    plain = peft.PeftModel.from_pretrained(base, tmp_path, is_trainable=True).eval()
    indices = np.array([1] if kind == "ctc" else [0, 2])  # a CTC model without a mask hears padding
    theirs = plain_loss(kind, plain, trainer, indices)
    theirs.backward()

    trainer.model.eval()
    ours = trainer.updater.backward([trainer.task.collator("train")(indices)], divisor=1)[1]
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    their_gradient = torch.cat([weight.grad.flatten() for weight in plain.parameters() if weight.requires_grad])
    assert their_gradient.count_nonzero() > 0.5 * len(their_gradient)
    torch.testing.assert_close(gradient(trainer), their_gradient, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_base_is_read_once_and_shared_and_no_trial_changes_it(configs, kind, monkeypatch, tmp_path):
    config = configs[kind]
    first = fitted(config | LORA)
    with monkeypatch.context() as patch:
        patch.setattr(transformers.PreTrainedModel, "from_pretrained", None)
        other = fitted(config, lora={"rank": 3, "dropout": 0.1}, dropout=0.3, gradient_checkpointing=True, seed=1)
        frozen = [{p.data_ptr() for p in trial.model.parameters() if p.numel() > 200} for trial in (first, other)]
        assert len(frozen[0] & frozen[1]) > len(frozen[0]) / 2
        fitted(config)
        again = fitted(config | LORA)
    other.task.save(tmp_path)
    other.task.load_to_ship(tmp_path)
    assert first.validate()[0]["loss"] == first.reports[-1]["loss"]
    assert curve_of(again.reports) == curve_of(first.reports)
    assert first.reports[1]["loss"] != first.reports[0]["loss"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_holds_adapters_alone_and_resumes_and_merges(configs, kind, tmp_path):
    config = (
        configs[kind] | {"lora": {"rank": 2, "dropout": 0.1}} | ({"short_window": True} if kind == "whisper" else {})
    )
    whole, cut = fitted(config), trainer_of(config)
    cut.is_done = lambda: bool(cut.reports)
    cut.fit()
    (folder := tmp_path / "saved").mkdir()
    cut.save(folder)
    names = {"adapter_config.json", "adapter_model.safetensors", "tuner_optimizer.safetensors", "tuner_state.json"}
    assert {file.name for file in folder.iterdir()} == names
    stored = safetensors.torch.load_file(folder / "adapter_model.safetensors")
    assert sum(map(torch.numel, stored.values())) == sum(map(torch.numel, cut.parameters))
    resumed = trainer_of(config)
    resumed.restore(folder)
    resumed.fit()
    assert curve_of(resumed.reports) == curve_of(whole.reports)

    with pytest.raises(InputError, match="adapters alone"):
        trainer_of(config, init_from=str(folder))
    shipping.finish(tasks.parse(config), folder)
    assert {file.name for file in (folder / "adapter").iterdir()} == names
    merged = trainer_of(config, model=str(folder), lora=None)
    loss = evaluate(merged.task, merged.data, "dev", merged.config)[0]["loss"]
    assert loss == pytest.approx(cut.reports[0]["loss"], rel=1e-4)


@pytest.mark.slow
def test_a_search_over_the_rank_ends_with_a_model_that_needs_no_peft(configs, tmp_path, one_ray):
    config = {key: value for key, value in configs["lm"].items() if key not in ("task", "max_epochs", "threads")}
    space = {"train": "lm", "metric": "perplexity", "max_epochs": 2, "config": config, "search": {"concurrency": 1}}
    space["space"] = {"lora.rank": {"choices": [1, 4]}, "lora.alpha": {"choices": [8]}}
    (tmp_path / "s.yaml").write_text(yaml_io.dump(space))
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray)
    best = summary_of(run := tmp_path / "runs/s")["best"]
    assert not list(run.glob("checkpoints/*/model.safetensors")) + list(run.glob("checkpoints/.*"))
    assert (
        json.loads((run / "best_checkpoint/adapter/adapter_config.json").read_text())["r"]
        == best["params"]["lora.rank"]
    )

    blocks = [block.tolist() for block in tasks.prepare(tasks.parse(best["config"])).splits["dev"].blocks]
    code = f"""
import sys; sys.modules["peft"] = None
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("{run}/best_checkpoint")
rows = [torch.tensor([block]) for block in {blocks}]
total = sum(model(row, labels=row).loss * (row.numel() - 1) for row in rows)
print((total / sum(row.numel() - 1 for row in rows)).exp().item())
"""
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(best["value"], rel=1e-4)


def test_tuner_train_merges_too(configs, cli, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(configs["translation"] | LORA))
    assert cli("train", "c.yaml", "--out", "out")[0] == 0
    assert (tmp_path / "out/best_checkpoint/model.safetensors").exists()
    assert not list(tmp_path.glob("out/checkpoints/*/model.safetensors"))


def test_a_frozen_encoder_gets_no_adapters_and_modules_narrow_the_rest(configs):
    trainer = trainer_of(configs["whisper"], freeze_encoder=True, lora={"modules": "q_proj, encoder_attn.v_proj"})
    adapted = [name.partition(".lora_A")[0] for name, _ in trainer.model.named_parameters() if "lora_A" in name]
    layers = ["self_attn.q_proj", "encoder_attn.v_proj", "encoder_attn.q_proj"]
    assert adapted == [f"model.decoder.layers.0.{layer}" for layer in layers]


@pytest.mark.parametrize(
    ("kind", "keys", "words"),
    [
        (
            "lm",
            {"lora": {"modules": ["q_proj", "v_prj"]}},
            r"s.yaml:\d+: config.lora.modules.1: .*Did you mean 'v_proj'",
        ),
        ("ctc", {"lora": {"rank": 4}, "freeze_encoder": True}, "leaves no layer to adapt"),
        ("lm", {"lora": {"rank": 4}, "model": {"width": 16}}, "adapts a pretrained model"),
    ],
)
def test_the_dry_run_refuses_lora_that_does_not_fit(configs, cli, tmp_path, monkeypatch, kind, keys, words):
    config = {key: value for key, value in configs[kind].items() if key not in ("task", "max_epochs", "threads")}
    space = {"train": configs[kind]["task"], "metric": "loss", "max_epochs": 1, "config": config | keys}
    (tmp_path / "s.yaml").write_text(yaml_io.dump(space | {"space": {"learning_rate": {"choices": [0.1, 0.2]}}}))
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", None)  # it needs no weights
    code, _, error = cli("run", "s.yaml", "--dry-run")
    assert code == 2
    assert re.search(words, " ".join(error.split()))


@pytest.mark.gpu
@pytest.mark.parametrize("lora", [None, {"rank": 2}])
@pytest.mark.parametrize("kind", KINDS)
def test_gradient_checkpointing_keeps_less_and_changes_no_result(configs, kind, lora):
    kept = []
    curves = []
    for is_on in (False, True):
        trainer = fitted(configs[kind], lora=lora, dropout=0.1, gradient_checkpointing=is_on)
        curves.append([report["loss"] for report in trainer.reports])
        kept.append(tensors_kept_for_backward(trainer))
    assert curves[1] == pytest.approx(curves[0], rel=1e-5)
    assert kept[1] < kept[0]


@pytest.mark.parametrize(
    ("kind", "key"),
    [("whisper", "dropout"), ("ctc", "hidden_dropout"), ("translation", "dropout_rate"), ("lm", "attention_dropout")],
)
def test_dropout_reaches_the_model_and_its_saved_config(configs, kind, key, tmp_path):
    without, with_it = (fitted(configs[kind], dropout=rate, max_epochs=1) for rate in (0.0, 0.4))
    assert without.reports[0]["train_loss"] != with_it.reports[0]["train_loss"]
    with_it.task.save(tmp_path)
    assert hub.read_config(str(tmp_path))[key] == 0.4


def test_a_transformers_that_is_too_old_is_named(configs, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama9", "architectures": ["Llama9ForCausalLM"]}))
    with pytest.raises(InputError, match=r"transformers 5\S+ is too old for .* no llama9 model"):
        trainer_of(configs["lm"], model=str(tmp_path))
    monkeypatch.setattr("importlib.metadata.version", lambda name: "4.57.1")
    for kind in KINDS:
        with pytest.raises(InputError, match=r"needs transformers 5.17 or later, and 4.57.1 is too old"):
            trainer_of(configs[kind])
