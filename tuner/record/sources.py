"""Find the code and data that trials may read, from the names in the config, the command and the code."""

import ast
import contextlib
import glob
import hashlib
import itertools
import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tuner import fingerprints
from tuner.space import dotted
from tuner.space.load import Space
from tuner.space.paths import paths_in

_FOR_OUTPUT = re.compile(
    r"(out(put)?|save|log(ging)?|cache|te?mp|wandb|result|run|tensorboard)s?([_-]?(dir\w*|folder|root))?"
)
_WRITES = re.compile(r"save\w*|write\w*|dump\w*|to_(csv|json|parquet|pickle)|makedirs|mkdir|touch")
_FILE_PATTERN = re.compile(r"[^*/]*\*[^*/]*\.\w+")
_SCRIPTS = (".sh", ".bash", ".yaml", ".yml", ".toml")  # these name other files
_SCRIPT_BYTES = 2**20
_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr")
_MOST_OUTSIDE = 300  # modules outside the project, as of a trainer that is installed in editable mode
_HOMES = [
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    site.getusersitepackages(),
    Path(__file__).parents[1],
]
_LIBRARIES = tuple(f"{home}/" for home in _HOMES)


def is_library(path: str | Path) -> bool:
    """Whether a path lies in Python itself, among the installed packages, or in tuner."""
    return "/site-packages/" in f"{path}/" or f"{path}/".startswith(_LIBRARIES)


class InputFinder:
    """Find the inputs. Each is named by an absolute path or one from the space file, so that the project may move."""

    def __init__(self, space: Space, out: Path, texts: Iterable[str] = (), modules: Iterable[Path] = ()) -> None:
        """Find the inputs. `texts` and `modules` are what a function object refers to."""
        self.code: dict[str, str] = {}
        """The digest of each module, by its path."""
        self.data: set[str] = set()
        """The paths of the data files and folders."""
        self._folder = space.folder
        self._is_program = bool(space.spec.command)
        self._import_roots = [Path(path).absolute() for path in sys.path if not is_library(Path(path).absolute())]
        self._out = out.absolute()
        # The settings in these are compared one by one.
        named = [space.given_as.file, space.config_file and space.config_file.name, space.spec.output.file]
        self.skipped = {os.path.realpath(path) for name in named if name for path in (name, space.folder / name)}
        self._waiting = list(modules)
        self._outside = 0
        self._follow(space, texts)

    def _follow(self, space: Space, texts: Iterable[str]) -> None:
        spec = space.spec
        choices = [(key, choice) for key, param in spec.space.items() for choice in param.choices or []]
        if spec.task:
            configs = [spec.config, *(dotted.overlay(spec.config, {key: choice}) for key, choice in choices)]
            self.data = {name for config in configs for name in paths_in(config, self._folder)}
            return
        if spec.train and not space.function:
            self._add_word(spec.train.rpartition(":")[0])
        self._add_words(spec.command or [])
        for key, value in [*dotted.flatten(spec.config).items(), *choices]:
            for text in _texts_in(value):
                self._add_word(text, key)
        for text in texts:
            self._add_path(text)
        while self._waiting:
            self._add_module(self._waiting.pop(0))

    def _add_words(self, words: list[str]) -> None:
        for before, word in itertools.pairwise(["", *words]):
            key, _, value = word.rpartition("=")
            self._add_word(value, key or (before if before.startswith("-") else ""))

    def _add_word(self, word: str, key: str = "") -> None:
        """Add what a word names, which may be a path, or a module as in `python -m` and Hydra's `_target_`."""
        self._add_path(word, key)
        for root in (self._folder, *(() if key else self._import_roots)):
            self._waiting += _files_of_module(word, root)

    def _add_path(self, text: str, key: str = "", start: Path | None = None) -> None:
        if _FILE_PATTERN.fullmatch(text) and (start or self._folder) == self._folder:
            self.data.add(text)
        for path in _paths_meant(text, start or self._folder):
            if not self._is_no_input(path, key):
                self._add_existing(path)

    def _add_existing(self, path: Path) -> None:
        name = self._name_of(path)
        if path.suffix == ".py":
            self._waiting.append(path)
        elif name not in self.data:
            self.data.add(name)
            self._waiting += [file for file in fingerprints.data_files(path).values() if file.suffix == ".py"]
            if path.suffix in _SCRIPTS and path.is_file() and path.stat().st_size < _SCRIPT_BYTES:
                with contextlib.suppress(OSError):
                    self._add_words(re.findall(r"""[^\s"',;:()\[\]]+""", path.read_text(errors="replace")))

    def _is_no_input(self, path: Path, key: str) -> bool:
        if os.path.realpath(path) in self.skipped or path.is_relative_to(self._out) or is_library(path):
            return True
        if not path.is_relative_to(self._folder) and any(path.is_relative_to(system) for system in _SYSTEM):
            return True
        if not path.is_dir():
            return False
        names = (key.lstrip("-+").rpartition(".")[2], path.name)
        holds_much_else = any(
            inner.is_relative_to(path) for inner in (self._folder, self._out, Path.home(), Path(tempfile.gettempdir()))
        )
        return holds_much_else or any(_FOR_OUTPUT.fullmatch(name.lower()) for name in names)

    def _name_of(self, path: Path) -> str:
        return str(path.relative_to(self._folder) if path.is_relative_to(self._folder) else path)

    def _add_module(self, path: Path) -> None:
        name = self._name_of(path)
        is_outside = os.path.isabs(name)
        if name in self.code or is_library(path) or (is_outside and self._outside >= _MOST_OUTSIDE):
            return
        self._outside += is_outside
        self.code[name], tree = read_module(path, self._is_program)
        written = set(_texts_written(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                dots = getattr(node, "level", 0)  # of a relative import
                roots = path.parents[dots - 1 : dots] if dots else (self._folder, path.parent, *self._import_roots)
                for module, root in itertools.product(_modules_in(node), dict.fromkeys(roots)):
                    self._waiting += _files_of_module(module, root)
            elif (
                isinstance(node, ast.Constant)
                and isinstance(node.value, str)
                and not (is_outside or self._is_program)  # whose hook lists what it really reads
                and node.value not in written
            ):
                for start in {self._folder, path.parent}:
                    self._add_path(node.value, start=start)


def _paths_meant(text: str, start: Path) -> list[Path]:
    """Return the paths that a text may mean: as a path, a pattern, a package to be completed, or a prefix of files."""
    if not text.strip("./") or "\0" in text:
        return []
    text = os.path.expanduser(text)
    fixed = re.split(r"[*?{%]", text)[0]
    if fixed != text and os.path.dirname(fixed):
        text = os.path.dirname(fixed)
    names = [name for name in (text, text.removesuffix(".")) if os.path.exists(start / name)]
    if not names and ("/" in text or _FILE_PATTERN.fullmatch(text)):
        names = glob.glob(text if "*" in text else f"{glob.escape(text)}.*", root_dir=start)
    return [Path(os.path.normpath(start / name)) for name in names]


def _texts_written(tree: ast.Module) -> Iterator[str]:
    """Yield the strings in calls that write, as in `torch.save(model, "best.pt")` and `open("log", "a")`."""
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        texts = [
            node.value for node in ast.walk(call) if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        opens_to_write = name == "open" and any(re.fullmatch(r"[wax][bt+]*", text) for text in texts)
        if opens_to_write or _WRITES.fullmatch(str(name)):
            yield from texts


def read_module(path: Path, is_program: bool) -> tuple[str, ast.Module]:
    """Return a digest that comments and layout do not change, and the module's tree.

    A function's module is only imported, so what stands under `if __name__ == "__main__"` does not count.
    """
    source = b""
    tree = ast.Module([], [])
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):  # a program may be for another Python
        source = path.read_bytes()
        tree = ast.parse(source)
        if not is_program:
            tree.body = [node for node in tree.body if not _is_main_guard(node)]
        source = ast.unparse(tree).encode(errors="replace")
    return hashlib.sha256(source).hexdigest()[:24], tree


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(inner)


def _files_of_module(module: str, root: Path) -> Iterator[Path]:
    """Yield the files below `root` that importing this module would run."""
    parts = module.split(".")
    if parts[0] == "tuner" or not all(part.isidentifier() for part in parts):
        return
    for depth in range(1, len(parts) + 1):
        path = root.joinpath(*parts[:depth])
        yield from filter(os.path.isfile, (path.with_suffix(".py"), path / "__init__.py", path / "__main__.py"))


def _modules_in(node: ast.Import | ast.ImportFrom) -> list[str]:
    """Return the modules that an import may name. In `from a import b`, b may be a module too."""
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module:
        return [node.module, *(f"{node.module}.{name}" for name in names)]
    return names
