"""Python runs this as a trial's program starts. It hooks each library that we know, once the program imports it."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
# Each library's module has the name of our module and function that hook it.
_HOOKS = {
    "wandb": "loggers.hook_wandb",
    "torch.utils.tensorboard.writer": "loggers.hook_tensorboard",
    "tensorboardX.writer": "loggers.hook_tensorboard",
    "datasets.arrow_dataset": "splits.hook_datasets",
    "transformers.training_args": "huggingface.hook_arguments",
    "transformers.trainer": "huggingface.hook_trainer",
    "lightning.pytorch.trainer.trainer": "lightning.hook_trainer",
    "pytorch_lightning.trainer.trainer": "lightning.hook_trainer",
}


def _hook(library: ModuleType, hook: str) -> None:
    if "_tuner" not in sys.modules:  # our package, without the imports of its `__init__`
        package = sys.modules["_tuner"] = ModuleType("_tuner")
        package.__path__ = [os.path.dirname(os.path.dirname(_HERE))]
    module, function = hook.split(".")
    try:
        getattr(importlib.import_module(f"_tuner.hooks.{module}"), function)(library)
    except Exception:  # a version that we do not know. What the program prints is still read
        traceback.print_exc()


class _Finder:
    """An import finder that runs a module's hook once that module has loaded. It finds nothing itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS:
            return None
        others = (
            finder for finder in sys.meta_path if not isinstance(finder, _Finder) and hasattr(finder, "find_spec")
        )
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                _hook(module, _HOOKS[name])

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _run_the_one_that_this_hides() -> None:
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [path for path in sys.path if os.path.abspath(path) != _HERE]
    )
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, _Finder())
_run_the_one_that_this_hides()
