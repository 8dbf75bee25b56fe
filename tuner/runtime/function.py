"""Find the user's training function. Run as a module, it checks that one imports."""

import importlib
import importlib.util
import inspect
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from tuner import collector
from tuner.children import start_module
from tuner.errors import SettingError, suggest

Function = Callable[[dict[str, Any]], Any]
_IMPORTING = "TUNER_IMPORTING"
_SEPARATOR = "\0"  # between whatever the import printed and our own words on it


@collector.seldom()
def load(reference: str) -> Function:
    """Import `file.py:function` or `package.module:function`, from the working directory."""
    where, _, name = reference.rpartition(":")
    sys.path.insert(0, os.getcwd())
    module = _import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
    function = getattr(module, name, None)
    if not callable(function):
        names = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise SettingError(("train",), f"{where} has no function '{name}'. {suggest(name, names) if names else ''}")
    try:
        inspect.signature(function).bind({})
    except TypeError:
        raise SettingError(("train",), f"{name} must take one argument, the config: def {name}(config).") from None
    return function


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().absolute()
    if not path.is_file():
        raise SettingError(("train",), f"no such file: {path}. A relative path starts at the space file's folder.")
    sys.path.insert(0, str(path.parent))
    name = f"trial_{path.stem}" if path.stem in sys.modules else path.stem
    found: Any = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(found)
    sys.modules[name] = module
    found.loader.exec_module(module)
    return module


def hide_arguments(reference: str) -> None:
    """Clear `sys.argv`, since the user's code may call `parse_args()` and this process's arguments are not for it."""
    sys.argv = [reference.rpartition(":")[0] or "train"]


def check(reference: str, folder: Path, mask: Callable[[str], str], preload: Iterable[str] = ()) -> None:
    """Import the function in a process of its own, so that this one keeps none of what it loads or prints.

    For as long as that takes, this one imports the modules of `preload`.
    """
    with start_module(
        __name__,
        reference,
        cwd=folder,
        env={_IMPORTING: "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as child:
        try:
            for module in preload:
                if child.poll() is None:
                    importlib.import_module(module)
            output, _, problem = mask(child.communicate()[1]).rpartition(_SEPARATOR)
        finally:
            child.kill()
    if child.returncode:
        problem = problem.strip()[-1000:] or f"importing it ended Python with code {child.returncode}."
        raise SettingError(("train",), problem) from ImportError(output.strip())


def refuse_while_importing() -> None:
    if _IMPORTING in os.environ:
        raise RuntimeError('it calls tuner.run as it loads. Put that call under `if __name__ == "__main__":`')


def _main(reference: str) -> None:
    collector.not_at_exit()
    hide_arguments(reference)
    try:
        load(reference)
    except SettingError as error:
        sys.exit(f"{_SEPARATOR}{error.problem}")
    except BaseException as error:
        traceback.print_exc()
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename.startswith(os.getcwd())]
        place = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
        sys.exit(f"{_SEPARATOR}{reference} does not import: {type(error).__name__}: {error}{place}")


if __name__ == "__main__":
    _main(sys.argv[1])
