import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.helpers.searches import ROOT, space_of, write_project
from tuner.errors import InputError
from tuner.files import read_text
from tuner.space import dotted, yaml_io
from tuner.space.document import parse_overrides
from tuner.space.edit import edit
from tuner.space.load import load_space
from tuner.space.spec import AshaSettings, Resources, SearchSettings, Spec

GOOD = """\
train: f.py:train
metric: wer
max_epochs: 4
config:
  rate: 1e-5
  language: no
space:
  rate: {type: float, low: 1e-6, high: 1e-3, log: true}
"""


def load(tmp_path, text, encoding="utf-8", **overrides):
    (tmp_path / "s.yaml").write_bytes(text.encode(encoding))
    return load_space(tmp_path / "s.yaml", overrides)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-5", 1e-5), ("1.0e5", 1e5), ("010", 10), ("10_000", 10000), ("None", None), ("True", True)],
        *[("no", "no"), ("1:30", "1:30"), ("'1e-5'", "1e-5"), ("2024-01-02", "2024-01-02"), ("none", "none")],
    ],
)
def test_words_mean_what_people_mean_and_survive_any_reader(text, value):
    assert repr(yaml_io.parse(f"a: {text}", "x")[0]) == repr({"a": value})
    written = yaml_io.dump({"a": value})
    assert yaml.safe_load(written) == yaml_io.parse(written, "x")[0] == {"a": value}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("first", ["Ọ̀rọ̀ náà", "“Hello”", "Привет", "今日は", "ðə ˈkwɪk", "😀"])
def test_text_in_any_script_is_read_with_a_mark_or_without(tmp_path, encoding, first):
    text = f"{first}\tand what it means in plain words\n"
    for mark in ("\ufeff",) if "32" in encoding else ("\ufeff", ""):
        (tmp_path / "a").write_bytes((mark + text).encode(encoding))
        assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(("word", "encoding"), [("café", "cp1252"), ("cafés", "cp1252"), ("今日は", "shift_jis")])
def test_another_encoding_is_refused_with_its_line_and_not_guessed(tmp_path, word, encoding):
    (tmp_path / "a").write_bytes(("hello\n" * 5000 + word).encode(encoding))
    with pytest.raises(InputError, match="a:5001: not UTF-8"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(tmp_path, encoding, ending):
    assert load(tmp_path, GOOD.replace("\n", ending), encoding).spec == load(tmp_path, GOOD).spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_epochs", "max_epoch", r"s.yaml:3: max_epoch: unknown key. Did you mean 'max_epochs'\?"),
        ("log: true", "loog: true", r"s.yaml:8: space.rate.loog: unknown key. Did you mean 'log'\?"),
        ("language", "rate", r"s.yaml:6: config.rate: this key is repeated \(first on line 5\)"),
        ("low: 1e-6", "low: 1", r"s.yaml:8: space.rate.low: low \(1\) is above high \(0.001\). Swap"),
        ("low: 1e-6", "low: 0", r"s.yaml:8: space.rate.low: a log range must start above 0"),
        ("type: float", "type: int", r"s.yaml:8: space.rate.low: 1e-06 is not a whole number"),
        ("metric: wer", "metric: f1", r"s.yaml:2: metric: .* Add `mode: min` or `mode: max`"),
        ("metric: wer", "", r"metric: this key is required"),
        ("max_epochs: 4", "max_epochs: true", r"s.yaml:3: max_epochs: must be a number"),
        ("  language", "\tlanguage", r"s.yaml:6: not valid YAML.*Indent with spaces"),
        ("  rate: {", "  rate.inner: {", r"s.yaml:8: space.rate.inner: cannot reach into rate"),
        ("space:", "search: {time_limit: soon}\nspace:", r"s.yaml:7: search.time_limit: 'soon' is not a duration"),
        ("space:", "search: {sampler: grid}\nspace:", r"s.yaml:9: space.rate: the grid sampler needs a finite range"),
        ("space:", "command: x\nspace:", r"s.yaml:7: command: give exactly one"),
        ("low: 1e-6", "low: 0,0001", r"s.yaml:8: a comma splits a number"),
        ("low: 1e-6", "low:1", r"s.yaml:8: `low:1` needs a space"),
        ("rate: 1e-5", "rate: '1e-5'", r"s.yaml:5: config.rate: is searched as a number"),
        ("space:", "trials: 3\nspace:", r"s.yaml:7: trials: unknown key. It goes under `search`"),
        ("no", "!!python/object:os.system x", r"s.yaml:6: the tag"),
        ("no", "[" * 40 + "]" * 40, r"s.yaml:6: nested more than 32 deep"),
        ("no", "&a [*a]", r"s.yaml:6: \*a names no finished anchor"),
        pytest.param("no", "x" * 2**20, "larger than 1 MB", id="large"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, GOOD.replace(old, new))


def test_aliases_and_merges_work_until_they_blow_up():
    assert yaml_io.parse("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "x")[0]["b"] == {"x": 1, "y": 3}
    bomb = "a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
    with pytest.raises(InputError, match="once aliases are expanded"):
        yaml_io.parse(bomb, "x")


def test_a_config_file_is_found_beside_the_space_and_can_be_overridden(tmp_path):
    (tmp_path / "own.json").write_text(json.dumps({"training": {"rate": 0.5, "name": "😀"}}, indent="\t"))
    text = yaml_io.dump(space_of(config="own.json", space={"training.rate": {"choices": [1, 2]}}))
    spec = load(tmp_path, text, **parse_overrides(["config.training.rate=3e-4", "search.time_limit=1h30m"])).spec
    assert spec.baseline == {"training.rate": 3e-4}
    assert spec.search.time_limit == 5400
    assert spec.trial_config({"training.rate": 2}) == {
        "training": {"rate": 2, "name": "😀"},
        "max_epochs": 4,
        "seed": 0,
    }


def test_a_bad_override_is_blamed_on_the_flag(tmp_path):
    with pytest.raises(InputError, match=r"--set: search.trails: unknown key. Did you mean 'trials'"):
        load(tmp_path, GOOD, **{"search.trails": 3})
    with pytest.raises(InputError, match="write KEY=VALUE"):
        parse_overrides(["oops"])


def test_near_misses_are_pointed_out(tmp_path):
    assert "rates is searched, but `config` has rate" in load(tmp_path, GOOD.replace("rate: {", "rates: {")).notes[0]
    assert "beside config.language" in load(tmp_path, GOOD, **{"config.langage": "de"}).notes[0]


def test_dotted_keys_reach_lists_and_keys_with_dots():
    tree = {"a.b": 1, "groups": [{"rate": 1}]}
    assert dotted.overlay(tree, {"a.b": 2, "groups.0.rate": 3, "c.d": 4}) == {
        "a.b": 2,
        "groups": [{"rate": 3}],
        "c": {"d": 4},
    }
    assert tree == {"a.b": 1, "groups": [{"rate": 1}]}


@pytest.mark.parametrize(
    "path", [*ROOT.glob("search_spaces/*.yaml"), *ROOT.glob("benchmarks/*/*.yaml")], ids=lambda path: path.name
)
def test_every_shipped_space_loads(path):
    assert load_space(path).spec.size > 1


KEYS = [*Spec.model_fields, *SearchSettings.model_fields, *AshaSettings.model_fields, *Resources.model_fields]
KEYS += [
    "type",
    "low",
    "high",
    "log",
    "step",
    "choices",
    "x",
    "x.0",
    "parameters",
    "values",
    "min",
    "max",
    "q",
    "method",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(["float", "int"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=8,
)
FUZZ = settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def assert_space_or_message(folder, content):
    (folder / "s.yaml").write_bytes(content)
    try:
        assert load_space(folder / "s.yaml").spec.size >= 1
    except InputError as error:
        assert str(folder) in str(error)


@FUZZ
@given(
    st.sampled_from(
        [
            space_of(),
            {"program": "a.py", "max_epochs": 2, "metric": {"name": "wer"}, "parameters": {"x": {"min": 1, "max": 2}}},
        ]
    ),
    st.sampled_from(["", "space.x.", "search.", "asha.", "parameters.x.", "early_terminate."]),
    st.sampled_from(KEYS),
    VALUES,
)
def test_any_value_gives_a_space_or_a_message(tmp_path, start, prefix, key, value):
    assert_space_or_message(tmp_path, yaml_io.dump(dotted.overlay(start, {prefix + key: value})).encode())


@FUZZ
@given(
    st.integers(0, len(GOOD)),
    st.integers(0, 9),
    st.binary(max_size=4) | st.text("{}[]:,&*!|>-?'\"#%\n ", max_size=6).map(str.encode),
)
def test_any_bytes_give_a_space_or_a_message(tmp_path, at, cut, junk):
    assert_space_or_message(tmp_path, GOOD[:at].encode() + junk + GOOD[at + cut :].encode())


OWN_FILE = (
    "use_amp: no\nshuffle: Off\nbias: on\nmode: 0o7\nmask: 0x1F\nperm: 010\nlimit: 1:30\nscheduler: None\nlang: 'no'\n"
)


@pytest.mark.parametrize("runs", [{}, {"train": None, "command": "python f.py ${config}"}])
def test_a_users_own_config_means_what_it_means_to_pyyaml(tmp_path, runs):
    (tmp_path / "own.yaml").write_text(f"{OWN_FILE}rate: 1e-5\n")
    config = load_space(write_project(tmp_path, config="own.yaml", **runs)).spec.config
    assert repr(config) == repr(yaml.safe_load(OWN_FILE) | {"rate": 1e-5})


def test_yes_and_no_are_true_and_false_for_a_key_that_is_a_switch(tmp_path):
    (tmp_path / "own.yaml").write_text("use_amp: no\nshuffle: yes\nlang: de\n")
    space = {"use_amp": {"choices": ["yes", "no"]}, "lang": {"choices": ["de", "no"]}}
    spec = load_space(write_project(tmp_path, config="own.yaml", space=space), {"config.shuffle": "off"}).spec
    assert spec.space["use_amp"].choices == [True, False]
    assert spec.space["lang"].choices == ["de", "no"]
    assert spec.config["shuffle"] is False


def test_a_sweep_is_read_as_wandb_reads_it(tmp_path):
    (tmp_path / "sweep.yaml").write_text("program: p.py\nmetric: {name: wer}\nparameters: {amp: {values: [yes, no]}}")
    assert load_space(tmp_path / "sweep.yaml", {"max_epochs": 1}).spec.space["amp"].choices == [True, False]


def test_editing_a_users_file_leaves_its_switches_and_can_turn_one_into_text():
    assert edit("a: no\nb: no\nc: no\n", {"a": False, "b": True, "c": "no"}) == "a: no\nb: true\nc: 'no'\n"


def test_a_hydra_sweeper_file_is_answered_with_its_own_metric_and_direction(cli, tmp_path):
    (tmp_path / "o.yaml").write_text("optimized_metric: val/bleu\nhydra: {sweeper: {direction: maximize}}")
    assert "metric: val/bleu\n  mode: max" in cli("run", "o.yaml")[2]
