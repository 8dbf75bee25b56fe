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
# Each library's module has the names of our modules and functions that hook it.
_HOOKS = {
    "wandb": ["trackers.in_wandb.hook_init", "loggers.hook_wandb"],
    "mlflow.tracking.client": ["trackers.in_mlflow.hook_client"],
    "mlflow.tracking.fluent": ["trackers.in_mlflow.hook_start"],
    "mlflow.tracking._tracking_service.utils": ["trackers.in_mlflow.hook_store"],
    "torch.utils.tensorboard.writer": ["loggers.hook_tensorboard"],
    "tensorboardX.writer": ["loggers.hook_tensorboard"],
    "torch": ["seeds.hook_torch"],
    "random": ["seeds.hook_generators"],
    "numpy.random": ["seeds.hook_generators"],
    "torch.serialization": ["files.natives.hook_loading"],
    "tokenizers": ["files.natives.hook_vocabularies"],
    "torch.optim.optimizer": ["files.natives.hook_optimizers", "findings.hook_optimizers"],
    "http.client": ["hub.hook_http"],
    "httpx": ["hub.hook_httpx"],
    "httpx2": ["hub.hook_httpx"],
    "huggingface_hub.hf_api": ["hub.hook_api"],
    "huggingface_hub.repocard": ["hub.hook_pushers"],
    "datasets.arrow_dataset": ["splits.hook_datasets", "hub.hook_pushers"],
    "datasets.iterable_dataset": ["splits.hook_streams", "hub.hook_pushers"],
    "datasets.dataset_dict": ["hub.hook_pushers"],
    "datasets.combine": ["splits.hook_interleaving"],
    "datasets.data_files": ["files.natives.hook_data_files"],
    "datasets.load": ["splits.hook_loading"],
    "transformers.utils.hub": ["hub.hook_pushers"],
    "trl.scripts.utils": ["splits.hook_trl"],
    "transformers.training_args": ["huggingface.hook.hook_arguments"],
    "transformers.trainer": ["huggingface.hook.hook_trainer"],
    "lightning.pytorch.trainer.trainer": ["lightning.hook.hook_trainer"],
    "pytorch_lightning.trainer.trainer": ["lightning.hook.hook_trainer"],
}


def _ours(name: str) -> Any:
    if "_tuner" not in sys.modules:  # our package, without the imports of its `__init__`
        package = sys.modules["_tuner"] = ModuleType("_tuner")
        package.__path__ = [os.path.dirname(os.path.dirname(_HERE))]
    return importlib.import_module(f"_tuner.hooks.{name}")


def _hook(library: ModuleType) -> None:
    for hook in _HOOKS[library.__name__]:
        module, function = hook.rsplit(".", 1)
        try:
            getattr(_ours(module), function)(library)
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
                _hook(module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _run_the_one_that_this_hides() -> None:
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [path for path in sys.path if os.path.abspath(path) != _HERE]
    )
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if _ours("program").is_in_a_trial():
    _ours("files.functions").install()
    for _name in _ours("files.natives").NATIVE:
        _HOOKS.setdefault(_name, []).append("files.natives.hook_native")
    sys.meta_path.insert(0, _Finder())
    for _name in _HOOKS.keys() & sys.modules.keys():  # which a `.pth` file has imported
        _hook(sys.modules[_name])
_run_the_one_that_this_hides()
