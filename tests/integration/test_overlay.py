"""A program's trial changes no file of the user's, and reads back what it wrote."""

import json
import subprocess
import sys

import pytest
import torch

from tests.helpers import file_steps
from tests.helpers.trainer_programs import Worker, files_in
from tuner.reports.program import Refused


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return files_in(folder)


def run(folder, code, **keys):
    return Worker(folder, f"import os, shutil, subprocess\n{code}\nprint('val_loss=1')", max_epochs=1, **keys).run()


def is_untouched(files):
    return all(path.read_bytes() == content for path, content in files.items())


def test_any_steps_on_files_give_what_they_give_alone_and_change_none_of_the_users(tmp_path):
    projects = 40
    for name in ("alone", "in_a_trial"):
        file_steps.make(tmp_path / name, projects)
    mine = files_in(tmp_path / "in_a_trial")
    modes = {path: path.stat().st_mode for path in mine}
    words = [sys.executable, file_steps.__file__, str(projects), "steps.json"]

    subprocess.run(words, cwd=tmp_path / "alone", check=True)
    Worker(tmp_path / "in_a_trial", "", words, max_epochs=1).run()

    alone, in_a_trial = (json.loads((tmp_path / name / "steps.json").read_text()) for name in ("alone", "in_a_trial"))
    for expected, got in zip(alone, in_a_trial, strict=True):
        assert got == expected
    assert is_untouched(mine)
    assert modes == {path: path.stat().st_mode for path in mine}


def test_a_folder_outside_the_project_and_one_behind_a_link_are_left_alone_too(tmp_path):
    mine = write(tmp_path, {"scratch/model.txt": "mine", "scratch/old/log.txt": "mine", "project/a.txt": ""})
    (tmp_path / "project/out").symlink_to(tmp_path / "scratch")
    code = """
open("out/model.txt", "w").write("the trial's")
shutil.rmtree("../scratch/old")
assert open("../scratch/model.txt").read() == "the trial's"
assert os.listdir("out") == ["model.txt"]
"""
    worker = run(tmp_path / "project", code)
    assert is_untouched(mine)
    assert "The program changes out/model.txt" in worker.notes


def test_a_new_file_is_where_the_program_put_it_but_another_trials_version_is_not_read(tmp_path):
    code = """
open("hypotheses.txt", "w").write("this trial's")
assert subprocess.check_output("cat < hyp*.txt", shell=True, executable="bash") == b"this trial's"
os.system("sh -c 'echo another > new.tmp && mv new.tmp hypotheses.txt'")
assert open("hypotheses.txt").read() == "this trial's"
"""
    run(tmp_path, code)
    assert (tmp_path / "hypotheses.txt").read_text() == "another\n"


def test_a_scorer_that_is_not_python_is_given_the_trials_version(tmp_path):
    mine = write(tmp_path, {"hypotheses.txt": "of the user's own run"})
    code = """
open("hypotheses.txt", "w").write("new")
assert subprocess.check_output(["cat", "hypotheses.txt"]) == b"new"
assert subprocess.check_output("cat <hypotheses.txt", shell=True) == b"new"
"""
    run(tmp_path, code)
    assert is_untouched(mine)


def test_native_writers_leave_the_users_files_alone_and_a_model_is_the_trials_own(tmp_path):
    names = ["best.pt", "model.safetensors", "scores.parquet", "sample.wav", "tokenizer.json", "array.npy"]
    names += ["table.parquet", "traced.pt", "exported.pt2"]
    mine = write(tmp_path, dict.fromkeys(names, "mine") | {"runs.db": ""})
    code = """
import sqlite3, numpy, pandas, pyarrow, pyarrow.parquet, safetensors.torch, soundfile, tokenizers, torch
weights = {"w": torch.ones(2)}
torch.save(weights, "features.pt")
torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])
for name in ("best.pt", "new.pt"):
    torch.save(weights, name)
    assert torch.load(name, mmap=True)["w"].sum() == 2
safetensors.torch.save_file(weights, "model.safetensors")
assert safetensors.torch.load_file("model.safetensors")["w"].sum() == 2
pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), "scores.parquet")
assert len(pyarrow.parquet.read_table("scores.parquet")) == 1
pandas.DataFrame({"a": [1]}).to_parquet("table.parquet")
assert len(pandas.read_parquet("table.parquet")) == 1
layer, row = torch.nn.Linear(1, 1), torch.ones(1)
torch.jit.trace(layer, row).save("traced.pt")
assert torch.jit.load("traced.pt")(row) == layer(row)
torch.export.save(torch.export.export(layer, (row,)), "exported.pt2")
soundfile.write("sample.wav", numpy.zeros(8), 8000)
assert len(soundfile.read("sample.wav")[0]) == 8
tokenizers.Tokenizer(tokenizers.models.BPE()).save("tokenizer.json")
tokenizers.Tokenizer.from_file("tokenizer.json")
numpy.save("array.npy", [1])
assert numpy.load("array.npy", mmap_mode="r") == [1]
sqlite3.connect("runs.db").execute("create table runs (a)")
"""
    run(tmp_path, code)
    assert is_untouched(mine)
    assert (tmp_path / "features.pt").exists()  # a cache, which the next trial finds
    assert not (tmp_path / "new.pt").exists()  # which the next trial might resume from


def test_a_lock_file_of_the_users_still_keeps_trials_apart(tmp_path):
    write(tmp_path, {"cache.lock": ""})
    code = """
import filelock
with filelock.FileLock("cache.lock"):
    assert os.system("flock --nonblock cache.lock true")
"""
    run(tmp_path, code)


@pytest.mark.parametrize(("old", "mode"), [(9, "a"), (9, "w"), (3, "w")])
def test_a_report_file_that_the_user_has_too_is_read_from_the_trials_copy(tmp_path, old, mode):
    mine = write(tmp_path, {"log.txt": f"epoch 1 val_loss={old}\n"})
    worker = run(tmp_path, f"print('epoch 1 val_loss=3', file=open('log.txt', '{mode}'))", output={"file": "log.txt"})
    assert worker.curve == [3]
    assert is_untouched(mine)


def test_a_program_that_is_not_python_is_told_that_nothing_protects_its_files(tmp_path):
    worker = Worker(tmp_path, "", ["echo", "val_loss=1"], max_epochs=1).run()
    assert "is not Python" in worker.notes
    assert "is not Python" not in run(tmp_path, "").notes


@pytest.mark.parametrize(
    ("code", "files", "patterns"),
    [
        ("import sys; sys.path.append('../lib'); import model", ["lib/model.py"], []),
        ("open('sha' + 'rd-1.txt').read()", ["project/shard-1.txt"], []),
        ("import glob; glob.glob('shard-*.txt')", [], ["project/shard-*.txt"]),
        ("import pathlib; list(pathlib.Path('data').rglob('*.txt'))", [], ["project/data/**/*.txt"]),
        ("os.listdir('data')", [], ["project/data/*"]),
        ("open('data/a.txt', 'w'); open('data/a.txt').read(); os.path.exists('shard-1.txt')", [], []),
    ],
)
def test_what_the_program_really_imports_and_reads_is_listed(tmp_path, code, files, patterns):
    write(tmp_path, {"lib/model.py": "", "project/shard-1.txt": "", "project/data/a.txt": ""})
    worker = run(tmp_path / "project", code)
    assert [name for name in worker.files if str(tmp_path) in name] == [str(tmp_path / name) for name in files]
    assert worker.patterns == [str(tmp_path / name) for name in patterns]


def test_a_temporary_file_in_the_project_can_be_written_again_by_its_name(tmp_path):
    code = """
import tempfile
with tempfile.NamedTemporaryFile(dir=".") as file:
    with open(file.name, "w") as again:
        again.write("1")
    assert file.read() == b"1"
"""
    run(tmp_path, code)


def test_a_loop_of_ones_own_may_take_the_users_weights_but_not_resume_their_training(tmp_path):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])
    torch.save({"weights": torch.ones(1), "optimizer": optimizer.state_dict()}, tmp_path / "last.pt")
    code = """
import torch
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.load("last.pt")["weights"])])
torch.save(optimizer.state_dict(), "own.pt")
optimizer.load_state_dict(torch.load("own.pt"))
optimizer.load_state_dict(torch.load("last.pt")["optimizer"])
"""
    with pytest.raises(Refused, match=r"resumes from last\.pt"):
        run(tmp_path, code)


def test_shell_commands_go_through_the_overlay_also_in_a_folder_with_a_space(tmp_path):
    files = {"My": "a neighbour", "My Project/out/a.txt": "mine", "My Project/b.txt": "mine", "My Project/c": "mine"}
    mine = write(tmp_path, files)
    code = """
open("b.txt", "w").write("new")
assert not os.system("cat 'b.txt' > c && rm -rf out; rm -f b.txt")
assert not (os.path.exists("out") or os.path.exists("b.txt"))
subprocess.run(["mv", "c", "b.txt"], check=True)
subprocess.run("cp b.txt c", shell=True, check=True)
assert open("c").read() == open("b.txt").read() == "new"
"""
    run(tmp_path / "My Project", code)
    assert is_untouched(mine)


def test_a_link_that_the_trial_replaces_leads_to_its_own_target(tmp_path):
    mine = write(tmp_path, {"old/model": "mine"})
    (tmp_path / "latest").symlink_to("old")
    code = """
os.mkdir("new")
open("new/model", "w").write("the trial's")
os.remove("latest")
os.symlink("new", "latest")
assert open("latest/model").read() == "the trial's"
"""
    run(tmp_path, code)
    assert is_untouched(mine)
    assert (tmp_path / "latest/model").read_text() == "mine"


def test_a_tokenizer_is_trained_on_the_trials_text_and_saved_as_its_own(tmp_path):
    mine = write(tmp_path, {"text.txt": "old old", "words/vocab.json": "mine", "words/merges.txt": "mine"})
    code = """
import tokenizers
open("text.txt", "w").write("new new")
tokenizer = tokenizers.ByteLevelBPETokenizer()
tokenizer.train(["text.txt"], min_frequency=1)
assert "new" in tokenizers.ByteLevelBPETokenizer.from_file(*tokenizer.save_model("words")).get_vocab()
"""
    run(tmp_path, code)
    assert is_untouched(mine)


def test_a_tracker_writes_to_its_own_store_but_does_not_uncover_what_it_wraps(tmp_path):
    tracker = "import numpy\ndef log(): open('store', 'a').write('!')\ndef save(name): numpy.save(name, [1])"
    write(tmp_path, {"site-packages/clearml.py": tracker, "store": "runs", "best.npy": "mine"})
    code = """
import sys
sys.path.append(os.path.abspath("site-packages"))
import clearml
clearml.log()
clearml.save("best")
"""
    run(tmp_path, code)
    assert [(tmp_path / name).read_text() for name in ("store", "best.npy")] == ["runs!", "mine"]
