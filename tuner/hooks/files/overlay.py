"""A trial's view of the disk: the user's files, with the trial's own changes laid over them.

- A file that is older than the search is copied on write, and hidden on deletion.
- Whatever goes into the program's output folder, and every model that is saved, lies in the trial's folder alone.
- Any other new file is made where the program says, so that caches, trackers and other programs find it. In the
  project's folder the trial keeps a hard link to it, and so reads its own version after another trial has replaced it.

All the state is on the disk, so that ranks, loaders' workers and later attempts have the same view.
Paths are absolute, with no link among their folders.
A file that is opened for update, as `numpy.memmap` and SQLite do by default, is first copied whole.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path

COPIES = "project_files"
_OUTSIDE = "_outside"
_MOST_LINKS = 40


def state_folder(trial_dir: Path) -> Path:
    """Return the folder that lists a trial's output folders, and marks each of the user's files that it has deleted."""
    return trial_dir.with_name(f".{trial_dir.name}.overlay")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


class Overlay:
    def __init__(self, project: str, trial_dir: str, began: float, shares_new_files: bool = True) -> None:
        self.project = os.path.realpath(project)
        self.trial_dir = os.path.realpath(trial_dir)
        self.outputs: dict[str, str] = {}
        """The program's output folders, each with the trial's folder that replaces it."""
        self._began = began
        self._shares_new_files = shares_new_files
        self._held: set[str] = set()
        """The shared files that this process has opened to change, and may still have open."""
        self._copies = os.path.join(self.trial_dir, COPIES)
        self._state = str(state_folder(Path(self.trial_dir)))
        self._deletions = os.path.join(self._state, "deleted")
        with contextlib.suppress(FileNotFoundError, ValueError):
            self.outputs.update(map(json.loads, Path(self._state, "outputs").read_bytes().splitlines()))

    def add_output(self, asked: str, own: str) -> None:
        """Let a folder of the trial's stand for this one, with what the trial has written there so far."""
        asked = os.path.realpath(asked)
        if asked in self.outputs or is_within(self.project, asked) or is_within(self.trial_dir, asked):
            return
        earlier = self.own(asked)
        self.outputs[asked] = own = os.path.realpath(own)
        os.makedirs(self._state, exist_ok=True)
        with open(os.path.join(self._state, "outputs"), "ab", buffering=0) as file:
            file.write(json.dumps([asked, own]).encode() + b"\n")
        if not (os.path.isdir(earlier) and is_within(earlier, self._copies)):
            return
        for name in os.listdir(earlier):
            os.makedirs(own, exist_ok=True)
            with contextlib.suppress(OSError):  # another rank was first
                os.replace(os.path.join(earlier, name), os.path.join(own, name))

    def output_around(self, path: str) -> str | None:
        return max((folder for folder in self.outputs if is_within(path, folder)), key=len, default=None)

    def own(self, path: str) -> str:
        """Return where the trial's own version of a path lies, if it has one."""
        if output := self.output_around(path):
            return self.outputs[output] + path[len(output) :]
        if is_within(path, self.project):
            return self._copies + os.sep + path[len(self.project) :].lstrip(os.sep)
        return os.path.join(self._copies, _OUTSIDE) + path

    def is_users(self, path: str) -> bool:
        try:
            status = os.lstat(path)
        except OSError:
            return False
        return min(status.st_mtime, status.st_ctime) < self._began

    # Reading

    def resolve(self, path: str, follows: bool = True) -> str:
        """Return the absolute path without links, as the trial sees them. Without `follows`, the last may be one."""
        done = os.sep
        names = [name for name in path.split(os.sep) if name not in ("", ".")]
        links = 0
        while names:
            done = os.path.normpath(os.path.join(done, names.pop(0)))
            may_be_a_link = (names or follows) and links < _MOST_LINKS and os.path.islink(done)
            if may_be_a_link and os.path.islink(link := self.find(done)):
                links += 1
                target = os.readlink(link)
                names[:0] = [name for name in target.split(os.sep) if name not in ("", ".")]
                done = os.sep if os.path.isabs(target) else os.path.dirname(done)
        return done

    def find(self, path: str) -> str:
        """Return the path at which to read. Nothing is there if the trial has deleted it."""
        own = self.own(path)
        is_there = os.path.lexists(path) and not self._is_deleted(path)
        if is_there and os.path.isdir(path) and os.path.isdir(own):
            return path
        is_unused = path in self.outputs and os.path.isdir(own) and not self._names_in(own)
        if os.path.lexists(own) and not is_unused:
            return own
        return os.path.join(self._state, "nothing") if self._is_deleted(path) else path

    def is_unchanged(self, folder: str) -> bool:
        """Whether the folder is sure to hold just what the disk lists, which is far quicker to ask for."""
        if folder == self.trial_dir or any(os.path.dirname(output) == folder for output in self.outputs):
            return False
        return not (os.path.lexists(self.own(folder)) or os.path.exists(self._deletions))

    def names(self, folder: str) -> list[str]:
        """Return what a folder holds, in the order in which the disk lists the user's files."""
        found = self.find(folder)
        names = [name for name in os.listdir(found) if not self._is_deleted(os.path.join(found, name))]
        names += self._names_in(self.own(folder))
        names += [os.path.basename(output) for output in self.outputs if self._is_new_in(folder, output)]
        return [name for name in dict.fromkeys(names) if name not in (COPIES, _OUTSIDE)]

    def _is_new_in(self, folder: str, output: str) -> bool:
        return os.path.dirname(output) == folder and os.path.lexists(self.find(output))

    def _names_in(self, own: str) -> list[str]:
        return [name for name in os.listdir(own) if name != COPIES] if os.path.isdir(own) else []

    def _mark_of(self, path: str) -> str:
        return os.path.join(self._deletions, hashlib.sha256(os.fsencode(path)).hexdigest())

    def _is_deleted(self, path: str) -> bool:
        return os.path.exists(self._mark_of(path))

    def _mark_as_deleted(self, path: str) -> None:
        os.makedirs(self._deletions, exist_ok=True)
        Path(self._mark_of(path)).touch()

    # Writing

    def _is_private(self, path: str) -> bool:
        """Whether a file at this path may be written in the trial's folder alone."""
        if not self._shares_new_files or self.output_around(path) or self.is_users(path):
            return True
        folder = os.path.dirname(path)
        return self._is_deleted(path) or self._is_deleted(folder) or not os.path.isdir(folder)

    def _own_place(self, path: str) -> str:
        """Return the trial's own path, in a folder that is there."""
        self._check_folder_of(path)
        own = self.own(path)
        os.makedirs(os.path.dirname(own), exist_ok=True)
        return own

    def _check_folder_of(self, path: str) -> None:
        folder = os.path.dirname(path)
        is_the_trainers = folder in self.outputs and not self._is_deleted(folder)  # which it makes under another name
        if not (is_the_trainers or os.path.isdir(self.find(folder))):
            raise _error(errno.ENOENT, path)

    def for_update(self, path: str) -> str:
        """Return the path at which to change a file that keeps its content, as in appending."""
        found = self.find(path)
        if os.path.isdir(found) or not self._is_private(path):
            self._held.add(path)
            return found
        own = self._own_place(path)
        if os.path.isfile(found) and os.path.exists(path) and os.path.samefile(found, path):
            draft = _draft_of(own)
            shutil.copy2(path, draft)
            os.replace(draft, own)
        return own

    def for_writing(self, path: str, is_model: bool = False, may_link: bool = False) -> str:
        """Return the path at which to write a file anew. With `may_link`, the writer opens it, and replaces nothing."""
        if os.path.isdir(self.find(path)):
            return self.find(path)
        own = self.own(path)
        if is_model or self._is_private(path):
            self._own_place(path)
            if os.path.exists(own) and os.stat(own).st_nlink > 1:
                _unlink(own)
            return own
        if may_link and os.path.exists(own) and os.path.exists(path) and _is_one_file(own, path):
            return path
        _unlink(own)
        if may_link and is_within(path, self.project) and path not in self._held:
            draft = _draft_of(path)
            with contextlib.suppress(OSError):  # the program's own call then says what is wrong
                Path(draft).touch()
                self._publish(draft, path)
        return own if os.path.exists(own) else path

    def _publish(self, source: str, path: str) -> None:
        """Move a file to its real place, and keep a link to it where the file system allows."""
        _unlink(self.own(path))
        if is_within(path, self.project) and not os.path.islink(source):
            with contextlib.suppress(OSError):
                os.link(source, self._own_place(path))
        shutil.move(source, path)

    def make_folder(self, path: str, mode: int, is_model: bool = False) -> None:
        if path == self.trial_dir:
            return
        if os.path.lexists(self.find(path)):
            raise _error(errno.EEXIST, path)
        self._check_folder_of(path)
        if os.path.isdir(path):
            _unlink(self._mark_of(path))
        elif (path in self.outputs and self._shares_new_files) or not (is_model or self._is_private(path)):
            os.mkdir(path, mode)
        else:
            os.makedirs(self._own_place(path), mode, exist_ok=path in self.outputs)

    def remove(self, path: str) -> None:
        found = self.find(path)
        if not os.path.lexists(found):
            raise _error(errno.ENOENT, path)
        if _is_folder(found):
            raise _error(errno.EISDIR, path)
        self._forget(path)

    def _forget(self, path: str) -> None:
        _unlink(self.own(path))
        if not self._is_private(path):
            _unlink(path)
        elif os.path.lexists(path):
            self._mark_as_deleted(path)

    def remove_folder(self, path: str) -> None:
        if self.names(path):
            raise _error(errno.ENOTEMPTY, path)
        if path == self.trial_dir:
            return
        if self.own(path) != self.trial_dir:
            shutil.rmtree(self.own(path), ignore_errors=True)
        if not os.path.isdir(path):
            return
        if self.is_users(path) or os.listdir(path):
            self._mark_as_deleted(path)
        else:
            os.rmdir(path)

    def check_room_for_a_file(self, path: str) -> None:
        if _is_folder(self.find(path)):
            raise _error(errno.EISDIR, path)
        self._own_place(path)

    def move_in(self, source: str, path: str, is_model: bool = False) -> None:
        """Move a file that is not the user's to this path."""
        if is_model or self._is_private(path):
            shutil.move(source, self._own_place(path))
        else:
            self._publish(source, path)

    def take(self, path: str) -> str:
        """Take a file out of the view, and return the real path of one with its content, for the caller to move."""
        found = self.find(path)
        if not os.path.lexists(found):
            raise _error(errno.ENOENT, path)
        draft = _draft_of(self._own_place(path))
        if self._is_private(path) and os.path.lexists(path) and _is_one_file(found, path):
            shutil.copy(path, draft, follow_symlinks=False)
        else:
            shutil.move(found, draft)
        self._forget(path)
        return draft


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _is_one_file(first: str, second: str) -> bool:
    return os.path.samestat(os.lstat(first), os.lstat(second))


def _draft_of(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".draft-{uuid.uuid4().hex}")


def _unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
