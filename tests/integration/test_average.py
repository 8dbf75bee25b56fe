import json
import sys

import pytest
import safetensors.torch
import torch
import transformers

from tests.helpers.checkpoints import conformer, recorded
from tests.helpers.processes import run_two_ranks
from tests.helpers.searches import ROOT, curve_of
from tests.helpers.training import ON, trainer_of
from tuner.training.evaluate import evaluate


def test_a_checkpoint_opens_with_from_pretrained_and_gives_the_reported_score(lm, tmp_path):
    run = recorded(lm | ON | {"max_epochs": 2}, tmp_path / "run")
    model = transformers.AutoModelForCausalLM.from_pretrained(run.checkpoints[-1])
    assert model.lm_head.weight is model.transformer.wte.weight
    raw = safetensors.torch.load_file(run.checkpoints[-1] / "tuner_raw_weights.safetensors")
    assert not torch.equal(raw["transformer.wte.weight"], model.lm_head.weight)
    loaded = trainer_of(lm, model=str(run.checkpoints[-1]))
    assert evaluate(loaded.task, loaded.data, "dev", loaded.config)[0]["loss"] == run.reports[-1]["loss"]


RANK = """
import json, pathlib, sys
import torch.distributed as dist
from tests.helpers.checkpoints import recorded
from tuner.training import ranks

folder, config = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])
ranks.join(use_nccl=False, store=dist.FileStore(str(folder / "store"), 2))
curves = []
for flag in (False, True):
    keys = config | {"average_weights": flag}
    curves.append(recorded(keys, folder / f"whole{flag}").reports)
    ranks.gather(None)
    curves.append(recorded(keys, folder / f"rest{flag}", start=folder / f"whole{flag}/1").reports)
(folder / f"{ranks.rank()}.json").write_text(json.dumps(curves))
ranks.leave()
assert not [name for name in pathlib.Path("/proc/self/task").glob("*/comm") if "gloo" in name.read_text()]
"""


def test_two_ranks_with_batch_norm_score_what_they_save_and_resume_exactly(asr, tmp_path):
    asr |= {"model": conformer(tmp_path / "model"), "batch_size": 4}
    words = [sys.executable, "-c", RANK, tmp_path, json.dumps(asr)]
    assert run_two_ranks(words, ROOT, 200, lambda rank: {"GLOO_SOCKET_IFNAME": "lo"}) == [0, 0]
    plain, plain_rest, averaged, averaged_rest = map(curve_of, json.loads((tmp_path / "0.json").read_text()))
    assert plain_rest == plain[1:]
    assert averaged_rest == averaged[1:]
    assert [report["train_loss"] for report in averaged] == [report["train_loss"] for report in plain]
    for flag, reports in [(False, plain), (True, averaged)]:
        alone = trainer_of(asr, model=str(tmp_path / f"whole{flag}/2"))
        loss = evaluate(alone.task, alone.data, "dev", alone.config)[0]["loss"]
        assert loss == pytest.approx(reports[-1]["loss"], rel=1e-7)
