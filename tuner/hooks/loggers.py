"""Copy what a program logs to W&B or TensorBoard into a file that the worker reads."""

from __future__ import annotations

import contextlib
import functools
import netrc
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import session
from . import program
from .trackers import in_wandb

JOURNAL = "logged"
_KEY_LENGTH = 40  # of the shortest W&B key


def copy_figures(source: str, values: Any, step: Any = None, folder: Any = "") -> None:
    is_first_rank = all(os.environ.get(name, "0") in ("0", "-1") for name in ("RANK", "LOCAL_RANK"))
    if not (is_first_rank and program.brief().reports):
        return
    with contextlib.suppress(Exception):  # listening must never fail the program
        row = {"source": source, "values": session.numbers_in(values), "step": session.as_number(step)}
        row["folder"] = os.path.basename(os.path.normpath(folder))
        program.append(JOURNAL, row)


def _after(owner: Any, name: str, listen: Callable[..., None]) -> None:
    """Wrap `owner.name` so that each call is followed by a call of `listen` with the same arguments."""

    def call(original: Any, *arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        with contextlib.suppress(Exception):
            listen(*arguments, **options)
        return result

    program.wrap(owner, name, call)


def hook_tensorboard(module: ModuleType) -> None:
    def on_scalar(writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any) -> None:
        copy_figures("TensorBoard", {tag: scalar_value}, global_step, _folder_of(writer))

    def on_scalars(
        writer: Any, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        copy_figures("TensorBoard", {main_tag: tag_scalar_dict}, global_step, _folder_of(writer))

    _after(module.SummaryWriter, "add_scalar", on_scalar)
    _after(module.SummaryWriter, "add_scalars", on_scalars)


def _folder_of(writer: Any) -> str:
    return str(getattr(writer, "log_dir", None) or getattr(writer, "logdir", ""))


def has_wandb_account() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    try:
        logins = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    # `wandb login` writes the login `user`, also for a server of one's own.
    return any("wandb" in host or login == "user" for host, (login, _, _) in logins.items())


def hook_wandb(wandb: Any) -> None:
    """Copy what is logged to W&B, and keep W&B offline if there is no account.

    The account is checked as late as possible, because the program may set its own key.
    """
    init = wandb.init
    login = wandb.login
    has_given_a_key = False

    def stays_here(options: dict[str, Any]) -> bool:
        if in_wandb.setting(options, "api_key") or has_given_a_key or has_wandb_account():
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
            _after(run, "log", lambda data, step=None, *_, **__: copy_figures("W&B", data, step))
            if wandb.run is run:
                wandb.log = run.log
        return run

    wandb.init = init_and_listen
    wandb.login = login_if_possible
