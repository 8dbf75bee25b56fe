"""The loss in chunks, and what keeps the end of a search within the memory of a trial."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers

from tests.helpers import tiny_text
from tests.helpers.configs import KINDS
from tests.helpers.training import first_batch, fitted, gradient, trainer_of
from tuner.training import loss, precision, shipping, tasks
from tuner.training.evaluate import evaluate, evaluated_batches
from tuner.training.final_scores import Model, score_all


def capped_gemma(folder):
    """It caps its logits after the output layer."""
    tiny_text.llama(folder)
    sizes = transformers.AutoConfig.from_pretrained(folder).to_diff_dict()
    keys = {key: value for key, value in sizes.items() if key.endswith(("size", "heads", "layers", "dim"))}
    config = transformers.Gemma2Config(**keys, final_logit_softcapping=0.05)
    transformers.Gemma2ForCausalLM(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["whisper", "translation", "lm", "scratch", "capped", "gemma3", "marian", "gpt2"])
def test_the_loss_in_chunks_is_the_same_and_has_few_logits_at_once(configs, seq2seq, lm, kind, tmp_path, monkeypatch):
    torch.manual_seed(0)
    others = {
        "scratch": lambda: seq2seq,
        "gpt2": lambda: lm,
        "capped": lambda: configs["lm"] | {"model": capped_gemma(tmp_path / "model")},
        "gemma3": lambda: configs["lm"] | {"model": tiny_text.gemma3(tmp_path / "model")},
        "marian": lambda: (
            configs["translation"] | {"model": tiny_text.marian(tmp_path / "m"), "target_language": "deu"}
        ),
    }
    trainer = trainer_of(
        configs.get(kind) or others[kind](), label_smoothing=0.1, gradient_checkpointing=True, tf32=False
    )
    trainer.model.train()
    sizes = []
    plain = loss.cross_entropy
    monkeypatch.setattr(loss, "cross_entropy", lambda logits, *rest: sizes.append(len(logits)) or plain(logits, *rest))

    def backward():
        torch.manual_seed(0)
        return trainer.updater.backward([first_batch(trainer)], divisor=1), gradient(trainer)

    whole = backward()
    sizes.clear()
    vocabulary = (
        len(trainer.data.target_units) if kind == "scratch" else len(trainer.model.get_output_embeddings().weight)
    )
    monkeypatch.setattr(loss, "_MOST_LOGITS", 3 * vocabulary)
    torch.testing.assert_close(backward(), whole, rtol=1e-4, atol=1e-5)
    assert max(sizes) == 3


def test_validation_holds_no_gradients(lm):
    trainer = trainer_of(lm, max_epochs=1)
    held = []
    plain = trainer.task.evaluate
    trainer.task.evaluate = lambda *given: held.extend(p.grad for p in trainer.parameters) or plain(*given)
    trainer.fit()
    assert set(held) == {None}


@pytest.mark.parametrize("beam", [1, 2])
def test_no_batch_of_the_test_set_or_of_a_beam_search_is_larger_than_validations(seq2seq, tmp_path, beam):
    (tmp_path / "test.tsv").write_text("abcdefabcdef\tf e d c b a f e d c b a\n" * 9)
    trainer = trainer_of(seq2seq, eval_batch_size=8)

    def padded_sizes(name, beam):
        batches = [batch for batch, *_ in evaluated_batches(trainer.task, trainer.data, name, trainer.config, beam)]
        lengths = trainer.data.splits[name].lengths
        assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
        return [beam * len(batch) * lengths[batch].max() for batch in batches]

    assert len(padded_sizes("dev", 1)) == 3
    assert max(padded_sizes("test", beam) + padded_sizes("dev", beam)) <= max(padded_sizes("dev", 1))


def stored_in(dtype, config, folder):
    shutil.copytree(config["model"], folder)
    kind = json.loads((folder / "config.json").read_text())["architectures"][0]
    getattr(transformers, kind).from_pretrained(config["model"], dtype=dtype).save_pretrained(folder)
    return config | {"model": str(folder), "lora": {"rank": 2}}


@pytest.mark.gpu
@pytest.mark.parametrize("computed", ["fp32", "bf16"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", KINDS)
def test_adapters_are_merged_in_the_models_own_format_and_scored_as_shipped(configs, kind, dtype, computed, tmp_path):
    config = stored_in(dtype, configs[kind], tmp_path / "base") | {"metric": "loss", "precision": computed}
    trainer = fitted(config)
    (folder := tmp_path / "saved").mkdir()
    trainer.save(folder)
    scored = score_all(Model(config, folder), None, None).scores.best.dev
    shipping.finish(tasks.parse(config), folder)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    assert {tensor.dtype for name, tensor in weights.items() if ".wo." not in name} == {dtype}  # T5 keeps those in fp32
    shipped = trainer_of(config, model=str(folder), lora=None, eval_batch_size=1)
    loss_as_shipped = evaluate(shipped.task, shipped.data, "dev", shipped.config)[0]["loss"]
    assert scored == pytest.approx(loss_as_shipped, rel=1e-6 if computed == "fp32" else 1e-2)
    assert scored == pytest.approx(trainer.reports[-1]["loss"], rel=2e-2)


def test_the_untuned_model_is_scored_without_a_trainable_copy_of_its_weights(configs, tmp_path, monkeypatch):
    trainer = fitted(config := configs["lm"] | {"lora": {"rank": 2}})
    trainer.save(tmp_path)
    built = []
    plain = tasks.build
    monkeypatch.setattr(tasks, "build", lambda config, *rest: built.append(config.lora) or plain(config, *rest))
    assert score_all(Model(config, tmp_path), None, None).scores.untuned
    assert built == [trainer.config.lora] * 2


@pytest.mark.parametrize("has_bf16", [False, True])
def test_auto_precision_on_a_cpu_is_bf16_for_a_pretrained_model_where_the_cpu_has_it(
    configs, lm, monkeypatch, has_bf16
):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    pretrained, scratch = (tasks.parse(config | {"precision": "auto"}) for config in (configs["lm"], lm))
    assert precision.compute_type(pretrained, torch.device("cpu")) == (torch.bfloat16 if has_bf16 else torch.float32)
    assert precision.compute_type(scratch, torch.device("cpu")) == torch.float32
