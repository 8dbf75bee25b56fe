import math

import pytest

from tests.helpers.searches import shared
from tuner.errors import InputError
from tuner.space.load import load_space


def sweep(parameter, **keys):
    return load_space(
        {"program": "a.py", "metric": {"name": "acc", "goal": "maximize"}, "parameters": {"p": parameter}} | keys,
        {"max_epochs": 9},
    )


@pytest.mark.parametrize(
    ("parameter", "meaning"),
    [
        ({"min": 1, "max": 4}, "int from 1 to 4"),
        ({"min": 1, "max": 4.0}, "float from 1 to 4"),
        ({"distribution": "log_uniform", "min": math.log(1e-5), "max": 0}, "float from 1e-05 to 1, log scale"),
        ({"distribution": "log_uniform_values", "min": 1e-5, "max": 1}, "float from 1e-05 to 1, log scale"),
        ({"distribution": "inv_log_uniform", "min": 0, "max": math.log(100)}, "float from 0.01 to 1, log scale"),
        ({"distribution": "q_uniform", "min": 0.1, "max": 0.5, "q": 0.1}, "float from 0.1 to 0.5, step 0.1"),
        (
            {"distribution": "q_log_uniform_values", "min": 30, "max": 250, "q": 8},
            "int from 32 to 248, log scale, step 8",
        ),
        ({"distribution": "normal", "mu": 5, "sigma": 1}, "float from 2 to 8"),
        ({"values": ["no", 1e-5]}, 'one of "no", 1e-05'),
    ],
)
def test_distributions(parameter, meaning):
    assert sweep(parameter).spec.space["p"].describe() == meaning


def test_the_rest_of_a_sweep():
    nested = {"parameters": {"a": {"value": 1}, "b": {"values": [1, 2]}}}
    space = sweep(
        nested, run_cap=7, early_terminate={"type": "hyperband", "max_iter": 27, "s": 2}, project="x", name="y"
    )
    assert space.spec.search.trials == 7
    assert space.spec.goal.mode == "max"
    assert space.spec.asha.grace_epochs == 3
    assert space.spec.asha.reduction_factor == 3
    assert space.spec.trial_config({"p.b": 2}) == {"p": {"a": 1, "b": 2}}
    assert space.notes == ["These keys of the sweep mean nothing here and are ignored: project, name."]
    assert sweep(nested).spec.asha is None


def test_faults_and_gaps_are_named():
    with pytest.raises(InputError, match=r"parameters.p: .* 'value 500'. Is a colon missing"):
        sweep("value 500")
    with pytest.raises(InputError, match=r"--set max_epochs=N .* and --set 'command="):
        load_space({"metric": {"name": "wer"}, "parameters": {"p": {"values": [1]}}})


@pytest.mark.parametrize(
    ("name", "searched"),
    [
        ("allennlp", 6),
        ("distil_whisper_lr", 1),
        ("official_hyperband", 3),
        ("official_nested", 3),
        ("yoyodyne_seq2seq", 10),
    ],
)
def test_real_sweeps(name, searched):
    extra = {"command": "yoyodyne fit"} if name.startswith("yoyodyne") else {}
    assert len(load_space(shared(f"sweeps/{name}.yaml"), {"max_epochs": 20} | extra).spec.space) == searched


def test_a_real_typo():
    with pytest.raises(InputError, match=r"librispeech.yaml:\d+: parameters.warmup_steps: .* 'value 500'"):
        load_space(shared("sweeps/distil_whisper_librispeech.yaml"), {"max_epochs": 20})


@pytest.mark.parametrize(("program_in", "started_in"), [(".", "."), (".", "sweeps"), ("sweeps", ".")])
def test_the_program_is_found_where_an_agent_would_start_it_or_beside_the_sweep(
    tmp_path, monkeypatch, program_in, started_in
):
    (tmp_path / "sweeps").mkdir()
    (tmp_path / "sweeps/s.yaml").write_text("program: t.py\nmetric: {name: loss}\nparameters: {x: {values: [1]}}")
    (tmp_path / program_in / "t.py").touch()
    monkeypatch.chdir(tmp_path / started_in)
    space = load_space(tmp_path / "sweeps/s.yaml", {"max_epochs": 1})
    assert space.folder == tmp_path / program_in
    assert (space.folder / space.given_as.file).is_file()
