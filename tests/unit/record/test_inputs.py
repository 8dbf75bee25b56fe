"""Old trials are never ranked with new ones that had other code or data."""

import functools
import shutil
import textwrap

import numpy as np
import pytest

from tests.helpers.searches import feed, space_of, write_project
from tuner.errors import InputError
from tuner.record.closure import Closure
from tuner.record.default_out import make_room
from tuner.record.folder import RunFolder
from tuner.record.inputs import Inputs
from tuner.search.search import Search
from tuner.space.load import load_space


def begin(source, out):
    space = load_space(source)
    out.mkdir(parents=True, exist_ok=True)
    inputs = Inputs(space, out)
    run = RunFolder.begin(out, space, inputs.changed_code(out) + inputs.changed_data(out))
    inputs.begin(run.record)
    return inputs, Search(run.spec, run.record)


def search_once(source, out):
    inputs, search = begin(source, out)
    feed(search, [1])
    inputs.end()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


FILES = {
    "helpers/__init__.py": "",
    "helpers/a.py": "from . import b",
    "helpers/b.py": "",
    "other.py": "",
    "data/deep/a.txt": "0.1",
    "corpus/a.txt": "",
    "choice.txt": "",
    "outputs/old.txt": "",
}
CODE = """
from helpers.a import b
def train(config):
    glob.glob("corpus/*.txt")
if __name__ == "__main__":
    main(trials=1)
"""


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "p", FILES)
    space = {"x": {"choices": ["choice.txt", "none"]}}
    file = write_project(tmp_path / "p", CODE, config={"sets": ["data"], "dir": "outputs"}, space=space)
    search_once(file, tmp_path / "p/runs/s")
    return tmp_path / "p"


@pytest.mark.parametrize("name", ["helpers/b.py", "data/deep/a.txt", "data/new.txt", "corpus/a.txt", "choice.txt"])
def test_a_change_is_refused_with_its_name_and_both_ways_on(project, name):
    write(project, {name: "0.9"})
    before = {path: path.read_bytes() for path in (project / "runs/s").iterdir()}
    with pytest.raises(InputError, match=f"(?s)changed:\n  {name}\n.*another --out.*--accept-changes"):
        begin(project / "s.yaml", project / "runs/s")
    assert {path: path.read_bytes() for path in (project / "runs/s").iterdir()} == before


def test_what_cannot_change_a_score_is_not_refused(project):
    code = (project / "f.py").read_text().replace("trials=1", "trials=2")
    write(project, {"f.py": f"# A comment.\n{code}", "other.py": "x = 1", "outputs/new.txt": "", "data/.swp": ""})
    copy = shutil.copytree(project, project.parent / "copy", copy_function=shutil.copyfile)
    assert len(begin(copy / "s.yaml", copy / "runs/s")[1].record.trials) == 1


@pytest.mark.parametrize(
    ("code", "config", "name"),
    [
        ("", {"held_out": "data/held_out"}, "data/held_out/a"),
        ("", {"train": "data/train"}, "data/train.de"),
        ("glob('*.csv')", {}, "a.csv"),
        ("import_module('models.' + name)", {}, "models/small.py"),
    ],
)
def test_an_input_is_found_however_it_is_named(tmp_path, code, config, name):
    write(tmp_path, {name: ""})
    search_once(file := write_project(tmp_path, code, config=config), tmp_path / "run")
    write(tmp_path, {name: "1"})
    with pytest.raises(InputError, match=name):
        begin(file, tmp_path / "run")


def test_a_cache_beside_the_data_and_a_late_save_hide_no_change_and_fake_none(tmp_path):
    write(tmp_path, {"data/train.txt": "", "best.pt": ""})
    file = write_project(tmp_path, "torch.save(model, 'best.pt')", config={"data": "data"})
    inputs, search = begin(file, tmp_path / "run")
    write(tmp_path, {"data/vocab.json": ""})
    feed(search, [1])
    write(tmp_path, {"data/train.txt": "edited", "best.pt": "better"})
    assert inputs.changed_meanwhile() == ["data/train.txt"]


def test_a_trial_that_has_come_further_than_a_fault_is_not_thrown_away(tmp_path):
    _, search = begin(write_project(tmp_path), tmp_path / "run")
    sound = search.next()
    for _ in range(3):
        search.report(sound, {"wer": 1})
    feed(search, [float("nan")])
    narrower = write_project(tmp_path, space={"x": {"type": "float", "low": 0, "high": 0.9}})
    assert len(begin(narrower, tmp_path / "run")[1].record.trials) == 2
    with pytest.raises(InputError, match="accept-changes"):
        begin(write_project(tmp_path, "x = 1"), tmp_path / "run")


def test_a_shell_script_leads_to_the_code_and_the_data_that_it_names(tmp_path):
    write(tmp_path, {"go.sh": "python main.py --train=d.txt $@", "main.py": "import lib", "lib.py": "", "d.txt": ""})
    file = write_project(tmp_path, train=None, command="bash go.sh")
    search_once(file, tmp_path / "run")
    write(tmp_path, {"lib.py": "x = 1", "d.txt": "new"})
    with pytest.raises(InputError, match=r"lib\.py\n  d\.txt"):
        begin(file, tmp_path / "run")


@pytest.mark.parametrize("is_killed", [False, True])
def test_what_the_trials_write_is_no_input(tmp_path, is_killed):
    write(tmp_path, {"history.txt": "", "data/a.txt": ""})
    file = write_project(tmp_path, config={"history": "history.txt", "data": "data", "later": "later.txt"})
    for round_ in range(3):
        inputs, search = begin(file, tmp_path / "run")
        trial = search.next()
        write(tmp_path, dict.fromkeys(["history.txt", "later.txt", f"data/features-{round_}"], str(round_)))
        assert is_killed or inputs.changed_meanwhile() == []
        feed(search, [1], trial)
        if not is_killed:
            inputs.end()
    assert len(search.record.trials) == 3


def test_a_change_while_the_search_runs_is_noticed(project):
    inputs, _ = begin(project / "s.yaml", project / "runs/s")
    write(project, {"helpers/b.py": "x = 1", "data/deep/a.txt": "0.9"})
    assert inputs.changed_meanwhile() == ["helpers/b.py", "data/deep/a.txt"]
    inputs.end()
    with pytest.raises(InputError, match=r"data/deep/a\.txt"):
        begin(project / "s.yaml", project / "runs/s")


def test_a_function_that_is_mended_after_its_trials_failed_starts_over(tmp_path):
    file = write_project(tmp_path, "def train(config): raise KeyError")
    _, search = begin(file, tmp_path / "run")
    for is_interrupted in (False, True):
        search.report(trial := search.next(), {"wer": 1})
        if not is_interrupted:
            search.fail(trial, "KeyError")
    write_project(tmp_path, "def train(config): pass")
    assert begin(file, tmp_path / "run")[1].record.trials == []


def in_a_cell(code, **names):
    names = {"__name__": "__main__", "np": np, "functools": functools} | names
    exec(textwrap.dedent(code), names)
    return names["train"]


@pytest.mark.parametrize(
    "code",
    [
        "def train(config): return VALUE",
        "def train(config, scale=VALUE): return scale",
        "def make(x): return lambda config: x\ntrain = make(VALUE)",
        "data = np.full(5000, 0); data[2500] = VALUE\ndef train(config): return data",
        "def helper(): return helper and VALUE\ndef train(config): return helper()",
        "class Model:\n def loss(self): return VALUE\nmodel = Model()\ndef train(config): return model.loss()",
        "class Job:\n def __call__(self, config): pass\ntrain = Job(); train.words = {'a', 'b', VALUE}",
        "class Model:\n _scale = VALUE\ndef train(config): return Model",
        "class Model:\n @staticmethod\n def _f(): return VALUE\ndef train(config): return Model",
        "import typing\nclass Sizes(typing.NamedTuple):\n a: int = VALUE\ndef train(config): return Sizes",
        "import pydantic\nclass Sizes(pydantic.BaseModel):\n a: int = VALUE\ndef train(config): return Sizes",
        "keys = {VALUE: 0}.keys()\ndef train(config): return keys",
        "train = functools.partial(lambda config, x: x, x=VALUE)",
        "import torch; data = torch.tensor([VALUE])\ndef train(config): return data",
    ],
)
def test_a_function_object_is_told_by_its_code_and_its_values(code):
    first, again, other = (Closure(in_a_cell(text)).digests for text in map(code.replace, ["VALUE"] * 3, "112"))
    assert first == again != other


def test_another_function_with_no_out_starts_afresh_and_no_search_is_lost(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "runs/search"
    counts = []
    for value in (1, 2, 1):
        source = space_of(train=in_a_cell("def train(config): return offset", offset=value))
        make_room(out, load_space(source), Inputs(load_space(source), out), print)
        search_once(source, out)
        counts.append(len(RunFolder.read(out).record.trials))
    assert counts == [1, 1, 2]
    assert len(list(tmp_path.glob("runs/*"))) == 2
