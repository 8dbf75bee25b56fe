"""Averaging the weights of several runs."""

import json
import math
import shutil

import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.helpers.configs import KINDS
from tests.helpers.searches import events_of, run_tuner, summary_of
from tests.helpers.training import fitted
from tuner.space import yaml_io
from tuner.training import shipping, soup, tasks
from tuner.training.final_scores import Scorer


def saved(folder, config, **keys):
    folder.mkdir()
    fitted(config, **keys).save(folder)
    return folder


def weights_of(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("has_lora", [False, True])
def test_a_soup_is_the_mean_of_the_whole_models(configs, kind, has_lora, tmp_path):
    loras = [{"rank": 2, "alpha": 6}, {"rank": 3}, {"rank": 1}] if has_lora else [None] * 3
    runs = [configs[kind] | {"lora": lora, "seed": seed} for seed, lora in enumerate(loras)]
    folders = [saved(tmp_path / str(index), run) for index, run in enumerate(runs)]
    soup.average(folders, mixed := tmp_path / "soup")
    assert not list(mixed.glob("tuner_*"))
    if has_lora:
        for folder, run in zip([*folders, mixed], [*runs, runs[0]], strict=True):
            shipping.finish(tasks.parse(run), folder)
    parts = list(map(weights_of, folders))
    mean = {name: torch.stack([part[name] for part in parts]).mean(0) for name in parts[0]}
    torch.testing.assert_close(weights_of(mixed), mean, rtol=1e-5, atol=1e-6)
    assert any(not torch.allclose(mean[name], parts[0][name], atol=1e-3) for name in mean)


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_run_is_kept_only_if_the_dev_set_gains(configs, lora, tmp_path):
    config = configs["lm"] | {"lora": lora}
    rates = {"winner": 0.003, "untrained": 0.0, "better": 0.01}
    winner, untrained, better = (saved(tmp_path / name, config, learning_rate=rate) for name, rate in rates.items())
    other = saved(tmp_path / "other", configs["translation"], lora=lora)
    parsed = tasks.parse(config)
    alone = soup.Soup(winner, [winner], Scorer(parsed, winner).dev_by_example().score)
    (scratch := tmp_path / "scratch").mkdir()
    assert soup.greedy_soup(parsed, alone, [untrained, other], scratch) is alone
    assert soup.greedy_soup(parsed, alone, [better], scratch, lambda figures: figures["loss"] < 0) is alone
    found = soup.greedy_soup(parsed, alone, [untrained, better, untrained], scratch)
    assert found.ingredients == [winner, better]
    assert found.dev == Scorer(parsed, found.folder).dev_by_example().score < alone.dev
    assert list(scratch.iterdir()) == [found.folder]


def test_only_runs_that_train_the_same_weights_are_mixed(configs):
    def can_be_mixed(**keys):
        return soup.can_be_mixed(tasks.parse(configs["whisper"]), tasks.parse(configs["whisper"] | keys))

    assert can_be_mixed(learning_rate=1, dropout=0.1, short_window=True)
    assert not can_be_mixed(freeze_encoder=True)
    assert not can_be_mixed(lora=True)
    assert not can_be_mixed(model="openai/whisper-tiny")


@pytest.mark.slow
def test_a_search_ends_with_a_soup_that_loads_and_is_made_once_even_after_a_kill(configs, tmp_path, one_ray):
    config = {key: value for key, value in configs["lm"].items() if key not in ("task", "max_epochs", "threads")}
    # The model knows one text and is trained on another. The dev set has both, so it is best half-way there.
    known, new = "to be or not to be, that is the question\n", "QUICK BROWN FOX JUMPS OVER A LAZY DOG\n"
    (tmp_path / "train.txt").write_text(2 * new)
    (tmp_path / "dev.txt").write_text(known + new)
    config["model"] = str(saved(tmp_path / "base", configs["lm"], validate_every=20))
    config["data"] = {"train": "train.txt", "dev": "dev.txt", "test": "dev.txt", "block_size": 24}
    config |= {"lora": {"rank": 2}, "learning_rate": 1e-6, "validate_every": 30}
    space = {"train": "lm", "metric": "perplexity", "max_epochs": 1, "config": config, "asha": False, "soup": True}
    space |= {"space": {"learning_rate": {"choices": [0.002]}}, "search": {"concurrency": 1}}
    (tmp_path / "s.yaml").write_text(yaml_io.dump(space))
    out = run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout
    scores = summary_of(run := tmp_path / "runs/s")["scores"]
    assert scores["soup"]["dev"] < scores["best"]["dev"]
    assert "Ship soup/." in out
    assert "runs/s/soup: the model with averaged weights" in out
    assert "<th>soup</th>" in (run / "report.html").read_text()

    blocks = tasks.prepare(tasks.parse(summary_of(run)["best"]["config"])).splits["test"].blocks
    base = transformers.AutoModelForCausalLM.from_pretrained(config["model"])
    models = {
        "best": [transformers.AutoModelForCausalLM.from_pretrained(run / "best_checkpoint")],
        "soup": [
            transformers.AutoModelForCausalLM.from_pretrained(run / "soup"),
            peft.PeftModel.from_pretrained(base, run / "soup/adapter"),
        ],
    }
    rows = [torch.tensor(block).long()[None] for block in blocks]
    for name, model in ((key, each) for key, loaded in models.items() for each in loaded):
        total = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
        assert math.exp(total / sum(row.numel() - 1 for row in rows)) == pytest.approx(scores[name]["test"], rel=1e-4)
    assert "Joining Ray" not in run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray).stdout

    # As after a kill between storing the soup and recording it.
    *before, last = (run / "events.jsonl").read_text().splitlines(keepends=True)
    (run / "events.jsonl").write_text("".join(before))
    (run / f"checkpoints/.unrecorded-{json.loads(last)['checkpoint']}").touch()
    run_tuner("run", "s.yaml", "--no-dashboard", cwd=tmp_path, env=one_ray)
    assert summary_of(run)["scores"] == scores
    assert [event["event"] for event in events_of(run)][-3:] == ["scores", "open", "soup"]
    assert [path.name for path in run.glob("checkpoints/*soup*")] == [events_of(run)[-1]["checkpoint"]]
    assert [path.name for path in run.glob("soup*")] == ["soup"]

    # The search is extended, and the soup's second ingredient is no longer stored.
    made = events_of(run)[-1]
    shutil.rmtree(run / "checkpoints" / made["ingredients"][1])
    more = "space.learning_rate.choices=[0.002, 0.1]"
    run_tuner("run", "s.yaml", "--no-dashboard", "--set", more, cwd=tmp_path, env=one_ray)
    assert events_of(run)[-1]["tried"] != made["tried"]
    assert summary_of(run)["scores"]["soup"] == scores["soup"]
    assert (run / "soup/model.safetensors").exists()
