"""A program that takes random steps on files in many small projects, and writes down what each step gave."""

import glob
import json
import os
import random
import shutil
import sys
from pathlib import Path

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/a", "out", "out/a", "out/e", "out/e/b", "n", "n/a"]
FILES = ["a", "d/a", "d/e/a", "out/a", "out/e/b"]


def make(root, projects):
    for number in range(projects):
        for name in FILES:
            path = root / str(number) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"the user's {name}")


def write(path, mode):
    with open(path, mode) as file:
        file.write(f"+{mode}")


def write_by_descriptor(path, flags):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags)
    os.write(descriptor, b"low")
    os.close(descriptor)


STEPS = {
    "write": lambda one, _: write(one, "w"),
    "append": lambda one, _: write(one, "a"),
    "update": lambda one, _: write(one, "r+"),
    "create": lambda one, _: write(one, "x"),
    "truncate": lambda one, _: write_by_descriptor(one, os.O_TRUNC),
    "overwrite": lambda one, _: write_by_descriptor(one, 0),
    "touch": lambda one, _: Path(one).touch(),
    "chmod": lambda one, _: os.chmod(one, 0o700),
    "remove": lambda one, _: os.remove(one),
    "mkdir": lambda one, _: os.mkdir(one),
    "makedirs": lambda one, _: os.makedirs(one, exist_ok=True),
    "rmdir": lambda one, _: os.rmdir(one),
    "rmtree": lambda one, _: shutil.rmtree(one),
    "replace": os.replace,
    "move": shutil.move,
    "copy": shutil.copy2,
    "copytree": shutil.copytree,
}


def view(folder):
    paths = sorted(glob.glob(f"{folder}/**", recursive=True))
    assert paths[1:] == sorted(map(str, Path(folder).rglob("*")))
    return {path: Path(path).read_text() if os.path.isfile(path) else None for path in paths}


def take_steps(number):
    draw = random.Random(number)
    for _ in range(12):
        step = draw.choice(list(STEPS))
        one, other = (f"{number}/{name}" for name in draw.sample(NAMES, 2))
        if step == "copytree" and other.startswith(one):
            continue
        try:
            STEPS[step](one, other)
            has_failed = False
        except OSError:
            has_failed = True
        yield [step, one, other, has_failed, view(str(number))]


if __name__ == "__main__":
    projects, result = int(sys.argv[1]), sys.argv[2]
    if hook := sys.modules.get("_tuner.hooks.files.paths"):  # as a Trainer's `output_dir` would be
        for number in range(0, projects, 2):
            hook.replace_output(f"{number}/out", f"trial/out-{number}")
    steps = [list(take_steps(number)) for number in range(projects)]
    Path(result).write_text(json.dumps(steps))
    print("val_loss=1")
