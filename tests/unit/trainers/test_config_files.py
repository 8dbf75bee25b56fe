"""A trainer's own config becomes a search, stays untouched by it, and gets its result."""

import json
import sys

import pytest
import yaml

from tests.helpers.folders import begin
from tests.helpers.searches import drive, feed
from tests.helpers.trainer_programs import Worker
from tuner.errors import InputError
from tuner.record.setup import Setup
from tuner.space import yaml_io
from tuner.space.load import load_space
from tuner.trainers.registry import recognize

TRL = {"model_name_or_path": "m", "dataset_name": "org/d", "output_dir": "out", "num_train_epochs": 1}
FACTORY = {"model_name_or_path": "m", "stage": "sft", "finetuning_type": "lora", "lora_rank": 8, "val_size": 0.1}
AXOLOTL = {"base_model": "m", "datasets": [{"path": "d"}], "sequence_len": 64, "micro_batch_size": 2}
AXOLOTL |= {"learning_rate": 2e-4, "val_set_size": 0.1, "evals_per_epoch": 2, "warmup_ratio": 0.1, "adapter": "qlora"}
SCRIPT = {"per_device_train_batch_size": 4, "num_train_epochs": 5, "eval_strategy": "epoch", "warmup_steps": 100}
TORCHTUNE = {
    "optimizer": {"_component_": "torch.optim.AdamW", "lr": 3e-4},
    "lr_scheduler": {"_component_": "torchtune.training.get_cosine_schedule_with_warmup", "num_warmup_steps": 10},
    "profiler": {"warmup_steps": 3},
    "output_dir": "out",
}
EIGHT = {"eval_strategy": "steps", "eval_steps": 0.125}


@pytest.fixture
def init(cli, tmp_path):
    def call(config, *flags, name="c.yaml", expect=0):
        (tmp_path / name).write_text(yaml_io.dump(config))
        code, _, error = cli("init", "--from", name, "--no-start", *flags)
        assert code == expect, error
        assert (tmp_path / "space.yaml").exists() == (not expect)
        return error if expect else load_space(tmp_path / "space.yaml").spec

    return call


@pytest.mark.parametrize(
    ("config", "name", "command", "baseline"),
    [
        (TRL, "c.yaml", "trl sft --config", {"learning_rate": 2e-5, "warmup_steps": 0}),
        (TRL, "my dpo.yaml", "trl dpo --config", {"learning_rate": 1e-6, "warmup_steps": 0}),
        (
            TRL | {"beta": 0.1, "warmup_steps": 0.1},
            "c.yaml",
            "trl dpo --config",
            {"learning_rate": 1e-6, "warmup_steps": 0.1},
        ),
        (FACTORY, "c.yaml", "llamafactory-cli train", {"learning_rate": 5e-5, "warmup_ratio": 0}),
        (AXOLOTL, "c.yml", "axolotl train", {"learning_rate": 2e-4, "warmup_ratio": 0.1}),
    ],
)
def test_the_space_has_the_command_a_baseline_and_enough_evaluations(init, config, name, command, baseline):
    spec = init(config, name=name)
    assert spec.command == [*command.split(), "${config}"]
    assert spec.baseline == baseline | {"max_grad_norm": 1}
    assert spec.space["learning_rate"].holds(baseline["learning_rate"] * 3)
    assert (spec.metric, spec.goal.mode, spec.max_epochs, spec.search.trainings) == ("eval_loss", "min", 8, "auto")
    assert spec.only_in_trials == {"eval_steps": 0.125} | ({"evals_per_epoch": None} if config is AXOLOTL else {})


@pytest.mark.parametrize("typed", ["python t.py", "python t.py ./c.yaml", "python t.py ${config}"])
def test_a_script_needs_its_command_and_keeps_its_own_evaluations_and_metric(init, typed):
    config = SCRIPT | {"metric_for_best_model": "accuracy"}
    assert "--command" in init(config, expect=2)
    spec = init(config, "--command", typed)
    assert spec.command == ["python", "t.py", "${config}"]
    assert (spec.metric, spec.goal.mode, spec.max_epochs, spec.only_in_trials) == ("eval_accuracy", "max", 5, {})
    assert spec.baseline == {"learning_rate": 5e-5, "warmup_steps": 100, "max_grad_norm": 1}


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (FACTORY | {"val_size": 0}, "val_size: 0.05"),
        (AXOLOTL | {"val_set_size": 0}, "val_set_size: 0.05"),
        (TRL | {"dataset_name": "data"}, "data/test.jsonl"),
        (FACTORY | {"resume_from_checkpoint": "saves/checkpoint-500"}, "Remove resume_from_checkpoint"),
        (TRL | {"warmup_steps": "20"}, "warmup_steps must be a number"),
        (TRL | {"loss_type": "sigmoid"}, "--command"),
        (TRL | {"teacher_model_name_or_path": "t"}, "--command"),
    ],
)
def test_a_file_that_cannot_be_searched_is_told_what_it_lacks(init, tmp_path, config, advice):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.jsonl").write_text('{"text": "a"}\n')
    assert advice in init(config, expect=2)


def test_running_the_trainers_file_answers_with_the_command(cli, tmp_path):
    (tmp_path / "sft.yaml").write_text(yaml_io.dump(TRL))
    code, _, error = cli("run", "sft.yaml")
    assert code == 2
    assert "tuner init --from sft.yaml" in error


SHOWS = "import shutil, sys; shutil.copy(sys.argv[1], 'got.yaml'); print('val_loss=1')"
JOEY = {"model_dir": "out", "training": {"scheduling": "plateau", "validation_freq": 5}}


@pytest.mark.parametrize(
    ("config", "folder", "seed"),
    [(config, "output_dir", "seed") for config in (TRL, FACTORY, AXOLOTL, TORCHTUNE)]
    + [(SCRIPT | {"output_dir": "out", "seed": 1}, "output_dir", "seed")]
    + [(JOEY, "model_dir", "random_seed")],
)
def test_a_trial_gets_its_own_folder_and_a_fresh_seed(tmp_path, config, folder, seed):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(config))
    keys = {"config": "c.yaml", "confirm": True, "only_in_trials": {"eval_steps": 2}}
    Worker(tmp_path, SHOWS, [sys.executable, "p.py", "${config}"], **keys).run(seed=77)
    got = yaml.safe_load((tmp_path / "got.yaml").read_text())
    assert got[folder].startswith(str(tmp_path / "trial"))
    assert (got[seed], got["eval_steps"]) == (77, 2)


def test_the_result_has_the_users_own_path_and_nothing_of_the_trials(tmp_path):
    config = {"output_dir": "out", "log": {"file": "${trial_dir}/log"}, "seed": "${seed}", "x": 0}
    run, _, search = begin(tmp_path / "run", train=None, command="t", config=config, only_in_trials={"eval_steps": 2})[
        :3
    ]
    assert run.config_of(feed(search, [1])) == {"output_dir": "out", "log": {}, "seed": 0, "x": 0}


@pytest.mark.parametrize(
    ("config", "tuned", "expected"),
    [
        (
            {"micro_batch_size": 2, "lr_scheduler": "cosine", "learning_rate": 2e-4, "warmup_ratio": 0.1},
            "learning_rate",
            4,
        ),
        (AXOLOTL | {"warmup_ratio": None}, "learning_rate", 2),
        (TORCHTUNE, "optimizer.lr", 10),
    ],
)
def test_other_trainers_cosine_and_warmup_are_understood(export, config, tuned, expected):
    got = json.loads(export(config, "--to", "hf", tuned=[tuned])[0])
    assert (got["lr_scheduler_type"], got["warmup_steps"], got["max_steps"]) == ("cosine", expected, 40)


@pytest.mark.parametrize(
    "keys",
    [{"scheduler": "step"}, {"lr_decay_style": "cosine"}, {"warmup_epochs": 2}, {"optim": {"sched": {"name": "x"}}}],
    ids=str,
)
def test_a_key_that_may_shape_the_schedule_is_never_replaced_by_a_guess(export, keys):
    assert "may shape the schedule" in export({"learning_rate": 0.1} | keys, "--to", "hf", expect=2)[1]
    with pytest.raises(InputError, match="may shape"):
        recognize({"learning_rate": 0.1} | keys).schedule(10)


@pytest.mark.parametrize("name", ["constant", "inverse_sqrt", "plateau"])
def test_every_export_has_the_winners_length_and_joeynmt_its_normalization(export, name):
    config = {"learning_rate": 0.1, "schedule": name} | ({"warmup_steps": 4} if name == "inverse_sqrt" else {})
    keys = {"train": "seq2seq", "max_epochs": 20}
    assert json.loads(export(config, "--to", "hf", **keys)[0])["max_steps"] == 40
    training = yaml.safe_load(export(config, "--to", "joeynmt", **keys)[0])["training"]
    assert (training["updates"], training["epochs"], training["normalization"]) == (40, 20, "tokens")


@pytest.mark.parametrize(("kind", "code"), [("whisper", 2), ("m2m_100", 2), ("t5", 0)])
def test_label_smoothing_is_refused_where_the_trainer_would_raise(export, tmp_path, kind, code):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    config = {"model": str(tmp_path), "learning_rate": 0.1, "label_smoothing": 0.1}
    notes = export(config, "--to", "hf", train="seq2seq", expect=code)[1]
    assert ("decoder inputs" in notes) == bool(code)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (TRL, {"use_peft": True, "lora_r": 4, "lora_target_modules": "all-linear", "lr_scheduler_type": "cosine"}),
        (FACTORY, {"lora_rank": 4, "lora_alpha": 32, "lora_target": "all", "lr_scheduler_type": "cosine"}),
        (AXOLOTL, {"adapter": "qlora", "lora_r": 4, "lora_target_linear": True, "lr_scheduler": "cosine"}),
    ],
)
def test_a_built_in_lora_search_goes_into_each_trainers_own_keys(export, tmp_path, file, expected):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(file))
    config = {"learning_rate": 1e-3, "schedule": "cosine", "warmup_ratio": 0.1, "lora": {"rank": 4}}
    out, notes = export(config, "--into", tmp_path / "c.yaml", tuned=["learning_rate", "lora.rank"], train="lm")
    got = yaml.safe_load(out)
    assert got.items() >= (expected | {"learning_rate": 1e-3, "warmup_steps": 4, "max_steps": 40}).items()
    assert not {"lora", "schedule", "warmup_ratio"} & got.keys()
    assert "Not exported" not in notes


def test_a_rate_for_all_the_weights_does_not_go_into_a_lora_file(export, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(FACTORY))
    assert "uses LoRA" in export({"learning_rate": 1e-5}, "--into", tmp_path / "c.yaml", train="lm", expect=2)[1]


def test_llamafactorys_log_is_inspected_also_while_it_is_written(cli, tmp_path):
    rows = [{"current_steps": 10 * n, "total_steps": 40, "eval_loss": loss} for n, loss in enumerate([2, 1.5, 1.7], 1)]
    (tmp_path / "trainer_log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"curr')
    best = json.loads(cli("inspect", ".", "--json")[1])["best"]
    assert (best["value"], best["step"]) == (1.5, 20)


@pytest.mark.parametrize("factor", [0.5, 0.6, 0.7])
def test_a_plateau_is_seen_through_rounded_rates(cli, tmp_path, factor):
    lines = [f"Steps: {n + 1}00\tLoss: {90 - n}\tLR: {2e-4 * factor ** (n // 2):.8f}\n" for n in range(28)]
    (tmp_path / "validations.txt").write_text("".join(lines))
    found = json.loads(cli("inspect", "validations.txt", "--json")[1])["schedule"]
    assert (found["name"], found["learning_rate"], found["lr_decay"]) == ("plateau", 2e-4, factor)


@pytest.mark.parametrize(
    ("name", "method"), [("dpo/config.yaml", "dpo"), ("dpo_from_sft.yaml", None), ("orpo.yaml", None)]
)
def test_trls_method_is_never_a_guess_between_two(init, tmp_path, name, method):
    (tmp_path / "dpo").mkdir()
    if method:
        assert init(TRL, name=name).command[1] == method
    else:
        assert "--command" in init(TRL, name=name, expect=2)


def test_a_file_for_transformers_4_has_its_warmup_searched_as_a_ratio(init):
    assert "warmup_ratio" in init(TRL | {"evaluation_strategy": "no"}).space


@pytest.mark.parametrize("curve", [[3, 1, 2, 2], [3, 2, 1, 1]])
def test_the_exported_run_keeps_its_best_model_if_the_winner_ended_worse(cli, tmp_path, curve):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TRL))
    keys = {"train": None, "command": "t", "config": TRL, "only_in_trials": EIGHT, "metric": "wer"}
    x = feed(begin(tmp_path / "run", **keys)[2], curve).params["x"]
    best = {"load_best_model_at_end": True, "metric_for_best_model": "wer", "greater_is_better": False}
    keeping = EIGHT | best | {"save_strategy": "steps", "save_steps": 0.125} if curve[-1] == 2 else {}
    assert yaml.safe_load(cli("export", "run", "--into", "c.yaml")[1]) == TRL | {"x": x} | keeping


def test_loras_defaults_carry_over_to_another_trainer(export, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TRL | {"use_peft": True, "lora_r": 16, "lora_alpha": 128}))
    config = FACTORY | {"learning_rate": 1e-4, "lr_scheduler_type": "cosine"}
    got = yaml.safe_load(export(config, "--into", tmp_path / "c.yaml", tuned=["learning_rate"])[0])
    assert (got["lora_r"], got["lora_alpha"], got["lora_dropout"]) == (8, 16, 0)


def test_torchtunes_checkpointer_writes_into_the_trials_folder(tmp_path):
    folders = {"checkpointer": {"output_dir": "/models/llama"}, "metric_logger": {"log_dir": "${output_dir}/logs"}}
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TORCHTUNE | folders))
    Worker(tmp_path, SHOWS, [sys.executable, "p.py", "${config}"], config="c.yaml").run()
    got = yaml.safe_load((tmp_path / "got.yaml").read_text())
    assert got["checkpointer"]["output_dir"] == str(tmp_path / "trial/checkpointer")
    assert got["metric_logger"] == folders["metric_logger"]


def test_a_home_made_trainers_file_gets_no_key_that_it_lacks(tmp_path):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(SCRIPT))
    Worker(tmp_path, SHOWS, [sys.executable, "p.py", "${config}"], config="c.yaml", confirm=True).run(seed=5)
    assert not {"output_dir", "seed"} & yaml.safe_load((tmp_path / "got.yaml").read_text()).keys()


def test_axolotls_schedule_is_its_own_beside_the_trainers_keys(export):
    config = AXOLOTL | {"learning_rate": 1e-4, "lr_scheduler": "cosine", "save_strategy": "epoch", "output_dir": "o"}
    assert json.loads(export(config, "--to", "hf", tuned=["learning_rate"])[0])["lr_scheduler_type"] == "cosine"


def test_llamafactorys_warmup_rank_and_length_go_into_trls_keys(export, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TRL | {"use_peft": True, "warmup_steps": 50, "max_steps": 900}))
    config = FACTORY | {"learning_rate": 1e-4, "warmup_ratio": 0.2, "lr_scheduler_type": "cosine"}
    got = yaml.safe_load(export(config, "--into", tmp_path / "c.yaml", tuned=["warmup_ratio", "lora_rank"])[0])
    assert (got["warmup_steps"], got["lora_r"], got["num_train_epochs"]) == (0.2, 8, 3)
    assert not {"warmup_ratio", "lora_rank", "max_steps"} & got.keys()


def test_a_trainer_script_that_borrows_axolotls_keys_keeps_the_trainers_schedule(export):
    config = SCRIPT | {"base_model": "m", "val_set_size": 100, "learning_rate": 1e-4}
    assert "cosine" not in export(config, "--to", "hf", tuned=["learning_rate"])[0]


def test_a_null_max_steps_is_no_length(export, tmp_path):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TRL))
    config = FACTORY | {"learning_rate": 1e-4, "max_steps": None, "num_train_epochs": 2}
    got = yaml.safe_load(export(config, "--into", tmp_path / "c.yaml")[0])
    assert (got.get("max_steps"), got["num_train_epochs"], got["learning_rate"]) == (None, 2, 1e-4)


@pytest.mark.parametrize(("metric", "mode"), [("rmse", "min"), ("eval_mae", "min"), ("macro_f1", "max")])
def test_the_direction_is_taken_from_a_name_that_settles_it(init, metric, mode):
    assert init(SCRIPT | {"metric_for_best_model": metric}, "--command", "python p.py").mode == mode


@pytest.mark.parametrize("metric", ["score", "neg_mse", "accuracy_error"])
def test_any_other_direction_is_asked_for_and_never_guessed(cli, tmp_path, metric):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(SCRIPT | {"metric_for_best_model": metric}))
    assert "Fill in `mode`" in cli("init", "--from", "c.yaml", "--no-start", "--command", "python p.py")[1]

    code, _, error = cli("run", "space.yaml", "--dry-run")

    assert code == 2
    assert "mode" in error


@pytest.mark.parametrize(
    ("config", "key", "metric", "is_refused"),
    [
        (TRL, "beta", "eval_loss", True),
        (TRL, "max_length", "eval_perplexity", True),
        (SCRIPT, "label_smoothing_factor", "eval_loss", True),
        (TRL, "beta", "eval_rewards/accuracies", False),
        ({}, "beta", "val_loss", False),
    ],
)
def test_a_searched_key_that_changes_what_the_metric_means_is_refused(cli, tmp_path, config, key, metric, is_refused):
    space = {"command": "echo", "metric": metric, "mode": "min", "max_epochs": 1, "config": config}
    (tmp_path / "s.yaml").write_text(yaml_io.dump(space | {"space": {key: {"choices": [1, 2]}}}))

    assert (f"{key} is searched, and changes what" in cli("run", "s.yaml", "--dry-run")[2]) == is_refused


def test_a_training_that_counts_its_evaluations_gets_no_others(init):
    spec = init(TRL | {"lr_scheduler_type": "reduce_lr_on_plateau", "eval_strategy": "steps", "eval_steps": 50})
    assert (spec.max_epochs, spec.only_in_trials) == (8, {})


@pytest.mark.parametrize(("version", "key"), [("5.27.1", "eval_strategy"), ("4.40.2", "evaluation_strategy")])
def test_the_added_evaluations_are_exported_with_the_strategy_under_the_programs_name(cli, tmp_path, version, key):
    config = {name: value for name, value in TRL.items() if "strategy" not in name}
    (tmp_path / "c.yaml").write_text(yaml_io.dump(config))
    search = begin(tmp_path / "run", train=None, command="t", config=config, only_in_trials={"eval_steps": 0.25})[2]
    trial = search.next()
    search.set_up(trial, Setup(versions={"transformers": version}, added_every=10))
    for wer in (3, 1, 2, 2):
        search.report(trial, {"wer": wer}, origin="added")
    search.finish(trial)
    for into in (["--into", "c.yaml"], []):
        got = yaml.safe_load(cli("export", "run", *into)[1])
        assert {name: value for name, value in got.items() if name.startswith("eval")} == {
            key: "steps",
            "eval_steps": 10,
        }


@pytest.mark.parametrize(("clip", "added"), [(1.0, ""), (0.5, "max_grad_norm: 0.5\n")])
def test_a_default_goes_into_the_file_only_if_it_has_changed(cli, tmp_path, clip, added):
    (tmp_path / "c.yaml").write_text(yaml_io.dump(TRL))
    keys = {"config_defaults": {"max_grad_norm": 1.0}, "space": {"max_grad_norm": {"choices": [1.0, 0.5]}}}
    search = begin(tmp_path / "run", train=None, command="t", config=TRL, search={"sampler": "grid"}, **keys)[2]
    drive(search, lambda trial: [1 + abs(trial.params["max_grad_norm"] - clip)] * 4)
    _, out, notes = cli("export", "run", "--into", "c.yaml")
    assert out == yaml_io.dump(TRL) + added
    assert ("added" in notes) == bool(added)
