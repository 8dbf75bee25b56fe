import json
import os
import sys

import pytest

from tests.helpers.searches import space_of, write_project
from tuner.runtime.command import arguments
from tuner.runtime.command.sources import Tail
from tuner.space.load import load_space


def test_placeholders():
    config = {"a": {"b": "x; y 'z'"}, "on": True, "off": False, "list": [1, 2]}
    flags = ["--a.b=x; y 'z'", "--on=True", "--off=False", "--list=[1, 2]"]
    assert arguments.expand(["run", "--seed=${seed}"], config, {"seed": "3"}) == ["run", "--seed=3", *flags]
    assert arguments.expand(["run", "${config}"], config, {"config": "c d.yaml"}) == ["run", "c d.yaml"]
    words = ["${env}", "${interpreter}", "${args_no_boolean_flags}", "${args_json}"]
    assert arguments.expand(words, config, {}) == [sys.executable, flags[0], "--on", flags[3], json.dumps(config)]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("python gone.py", "no such file"),
        ("not-a-program", "cannot run 'not-a-program'"),
        ("python f.py ${trail_dir}", "Did you mean ${trial_dir}?"),
        ("python f.py | tee log", "needs a shell"),
    ],
)
def test_a_command_that_cannot_run_is_refused(cli, tmp_path, command, words):
    code, _, error = cli("run", write_project(tmp_path, train=None, command=command))
    assert code == 2
    assert words in error


def test_numbers_in_a_config_stay_numbers():
    config = {"seed": "${seed}", "paths": ["${trial_dir}/a"], "name": "run ${seed}"}
    assert arguments.fill(config, {"seed": "3", "trial_dir": "t"}) == {"seed": 3, "paths": ["t/a"], "name": "run 3"}


def test_a_file_may_be_appended_to_or_written_again(tmp_path):
    (path := tmp_path / "log").write_text("wer=9\n")  # an earlier trial's
    tail, seen = Tail(path), []
    for time, text in enumerate(["wer=9\n", "wer=1\n", "", "wer=1\nwer=2\n", "wer=33333333333\n"], 1):
        path.write_text(text)
        os.utime(path, (time, time))
        seen += b"".join(tail.read()).split()
    assert seen == [b"wer=1", b"wer=2", b"wer=33333333333"]
    path.write_bytes(bytes(2**21))
    tail.read()
    with path.open("a") as file:
        file.write("wer=4")
    assert tail.read() == [b"wer=4"]


def test_a_large_file_whose_time_alone_changes_is_not_read_twice(tmp_path):
    path = tmp_path / "log"
    tail = Tail(path)
    heard = b""
    for time, data in enumerate([bytes(2**21), b"wer=4\n", b"", b"wer=3\n"], 1):
        with path.open("ab") as file:
            file.write(data)
        os.utime(path, (time, time))
        heard += b"".join(tail.read())
    assert heard.lstrip(b"\0") == b"wer=4\nwer=3\n"


def test_trials_that_share_a_file_take_turns():
    keys = {"train": None, "command": "run", "search": {"concurrency": 4}}
    files = ("log.txt", "${trial_dir}/log.txt")
    assert [load_space(space_of(output={"file": file}, **keys)).spec.concurrency for file in files] == [1, 4]


def test_a_report_file_that_is_a_link_is_followed_to_each_new_target(tmp_path):
    (link := tmp_path / "latest").symlink_to("first")
    tail = Tail(link)
    (tmp_path / "first").write_text("wer 9\n")
    assert b"".join(tail.read()) == b"wer 9\n"
    (tmp_path / "second").write_text("wer 8.5\n")
    link.unlink()
    link.symlink_to("second")
    assert b"".join(tail.read()) == b"wer 8.5\n"
