import json

import pytest
import transformers

from tests.helpers.logs import logged, space_from, write_state
from tuner.space import flags
from tuner.space.load import load_space
from tuner.trainers.registry import recognize
from tuner.training import tasks


def test_a_space_around_a_wsd_run_repeats_its_rates(cli, tmp_path):
    rates = logged(10, decay_ratio=0.3, lr_decay=0.1, start_lr=3.21e-5)
    rows = [{"step": step, "learning_rate": rate, "eval_loss": 1 / step} for step, rate in rates.items()]
    (tmp_path / "a.json").write_text(json.dumps({"max_steps": 1000, "log_history": rows}))
    out = cli("inspect", "a.json", "--space", "s.yaml")[1]
    assert "wsd, peak 0.000321, warmup 137, total steps 1,000, lr_decay 0.1, decay_ratio 0.3." in out
    config = load_space(tmp_path / "s.yaml").spec.config
    baseline = recognize(config).schedule()
    assert {step: baseline.rate(step - 1) for step in rates} == pytest.approx(rates)
    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    (arguments,) = parser.parse_args_into_dataclasses(flags.joined(config))
    assert arguments.lr_scheduler_kwargs == {"num_decay_steps": 300, "decay_type": "linear", "min_lr_ratio": 0.1}


@pytest.mark.parametrize("task", [None, "asr", "seq2seq", "lm"])
def test_a_space_has_the_parameters_of_the_search_that_the_run_was_in(cli, tmp_path, task):
    params = {"learning_rate": 3.3e-5, "warmup_ratio": 0.1, "weight_decay": 0.02, "max_grad_norm": 4}
    rows = [{"step": step, "eval_loss": 1 / step} for step in (100, 200)]
    write_state(tmp_path, rows, max_steps=200, trial_params=params, train_batch_size=4)
    for name in ("train.jsonl", "dev.jsonl", "train.tsv", "dev.tsv", "train.txt", "dev.txt"):
        (tmp_path / "data").mkdir(exist_ok=True)
        (tmp_path / "data" / name).touch()
    spec = space_from(cli, tmp_path, *(["--task", task] if task else []))[0]
    assert list(spec.baseline.values()) == [3.3e-5, 20, 4]
    assert spec.config["weight_decay"] == 0.02
    if task:
        config = tasks.parse(spec.trial_config({}))
        assert config.task == task
        assert config.batch_size == 4
        assert config.max_steps == 200
        assert config.validate_every == 100
