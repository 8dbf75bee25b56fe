"""Runs inside a trial's program, as Python starts, and copies what it logs to a file that tuner reads.

The program may have an environment of its own, so this imports only the standard library, and suits an older Python.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import json
import netrc
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

_FILE = os.environ.get("TUNER_HOOK_FILE")
_KEY_LENGTH = 40  # of the shortest W&B key


def _write(source: str, values: Any, step: Any = None, folder: Any = "") -> None:
    is_first_rank = all(os.environ.get(name, "0") in ("0", "-1") for name in ("RANK", "LOCAL_RANK"))
    if not (_FILE and is_first_rank):
        return
    with contextlib.suppress(Exception):  # listening must never fail the program
        row = {"source": source, "values": _numbers(values), "step": _numbers({"step": step}).get("step")}
        row["folder"] = os.path.basename(os.path.normpath(folder))
        with open(_FILE, "ab", buffering=0) as file:
            file.write(json.dumps(row).encode() + b"\n")


def _numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    found = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            found.update(_numbers(value, f"{prefix}{name}/"))
        elif not isinstance(value, (str, bytes)):  # an older Python has no `|` here
            with contextlib.suppress(Exception):
                found[f"{prefix}{name}"] = float(value.item() if hasattr(value, "item") else value)
    return found


def _after(owner: Any, name: str, listen: Callable[..., None]) -> None:
    """Wrap `owner.name` so that each call is followed by a call of `listen` with the same arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        with contextlib.suppress(Exception):
            listen(*arguments, **options)
        return result

    setattr(owner, name, call)


def _hook_tensorboard(module: ModuleType) -> None:
    def on_scalar(writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any) -> None:
        _write("TensorBoard", {tag: scalar_value}, global_step, _folder_of(writer))

    def on_scalars(
        writer: Any, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        _write("TensorBoard", {main_tag: tag_scalar_dict}, global_step, _folder_of(writer))

    _after(module.SummaryWriter, "add_scalar", on_scalar)
    _after(module.SummaryWriter, "add_scalars", on_scalars)


def _folder_of(writer: Any) -> str:
    return str(getattr(writer, "log_dir", None) or getattr(writer, "logdir", ""))


def _has_wandb_account() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        logins = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    # `wandb login` writes the login `user`, also for a server of one's own.
    return any("wandb" in host or login == "user" for host, (login, _, _) in logins.items())


def _hook_wandb(wandb: Any) -> None:
    """Copy what is logged to W&B, and keep W&B offline if there is no account.

    The account is checked as late as possible, because the program may set its own key.
    """
    init = wandb.init
    login = wandb.login
    has_given_a_key = False

    def stays_here(options: dict[str, Any]) -> bool:
        settings = options.get("settings")
        key = settings.get("api_key") if isinstance(settings, dict) else getattr(settings, "api_key", None)
        if key or has_given_a_key or _has_wandb_account():
            return False
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        if os.environ.get("WANDB_MODE") != "disabled":
            os.environ["WANDB_MODE"] = "offline"
        return True

    @functools.wraps(login)
    def login_if_possible(*arguments: Any, **options: Any) -> Any:
        nonlocal has_given_a_key
        has_positional_key = any(isinstance(one, str) and len(one) >= _KEY_LENGTH for one in arguments)
        has_given_a_key |= has_positional_key or bool(options.get("key"))
        return False if stays_here(options) else login(*arguments, **options)

    @functools.wraps(init)
    def init_and_listen(*arguments: Any, **options: Any) -> Any:
        if stays_here(options) and options.get("mode") != "disabled":
            options["mode"] = os.environ["WANDB_MODE"]
        run = init(*arguments, **options)
        with contextlib.suppress(Exception):
            _after(run, "log", lambda data, step=None, *_, **__: _write("W&B", data, step))
            if wandb.run is run:
                wandb.log = run.log
        return run

    wandb.init = init_and_listen
    wandb.login = login_if_possible


def _hook_lightning(calls: ModuleType) -> None:
    """Copy Lightning's metrics at each validation, or at each epoch's end if there is no validation.

    This uses no callback, which would have to be pickled for each rank and could be dropped from the list.
    """

    def on_hook(trainer: Any, hook_name: str, *_: Any, **__: Any) -> None:
        wanted = "on_validation_end" if trainer.enable_validation else "on_train_epoch_end"
        if hook_name == wanted and trainer.state.fn == "fit" and not trainer.sanity_checking:
            rates = [float(group["lr"]) for optimizer in trainer.optimizers for group in optimizer.param_groups]
            values = {**trainer.callback_metrics, "learning_rate": max(rates, default=None)}
            values.update(epoch=trainer.current_epoch, step=trainer.global_step)
            _write("Lightning", values)

    _after(calls, "_call_callback_hooks", on_hook)


_HOOKS = {
    "wandb": _hook_wandb,
    "torch.utils.tensorboard.writer": _hook_tensorboard,
    "tensorboardX.writer": _hook_tensorboard,
    "lightning.pytorch.trainer.call": _hook_lightning,
    "pytorch_lightning.trainer.call": _hook_lightning,
}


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
            _after(spec.loader, "exec_module", _HOOKS[name])
        return spec


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [path for path in sys.path if os.path.abspath(path) != here]
    )
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, _Finder())
_run_the_one_that_this_hides()
