"""`rm`, `cp` and `mv` in Python, so that a trial's overlay holds for them. Any unusual option gets the real tool."""

import os
import shutil
import sys

_USUAL_LETTERS = set("rRfvap")


def _remove(path: str, letters: str) -> None:
    if "f" in letters and not os.path.lexists(path):
        return
    if "r" in letters.lower() and os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)


def _transfer(tool: str, source: str, target: str) -> None:
    if os.path.isdir(target):
        target = os.path.join(target, os.path.basename(source.rstrip(os.sep)))
    if tool == "mv":
        shutil.move(source, target)
    elif os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy2(source, target)


def main(tool: str, *words: str) -> int:
    letters = "".join(word[1:] for word in words if word.startswith("-") and word != "--")
    names = [word for word in words if not word.startswith("-")]
    if not set(letters) <= _USUAL_LETTERS or len(names) < (1 if tool == "rm" else 2):
        os.execvp(tool, [tool, *words])
    code = 0
    for name in names if tool == "rm" else names[:-1]:
        try:
            if tool == "rm":
                _remove(name, letters)
            else:
                _transfer(tool, name, names[-1])
        except OSError as error:
            print(f"{tool}: {error}", file=sys.stderr)
            code = 1
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
