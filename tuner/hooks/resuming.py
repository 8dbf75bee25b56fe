"""Make a resumed training the one that was stopped, or find out that it is not.

A checkpoint gets a `Snapshot` of the training as it stands before the next update. After a resume, at that same point,
what is small is put back, and the rest is compared.
LoRA DPO under transformers 5.17 fails this check, as it does not restore the trained adapter.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import math
import numbers
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .. import session
from . import digests

_SMALL_TENSOR = 1024  # values
_SAME_AS_SHARE = 1e-3  # a GPU's sums come in no fixed order
Snapshot = dict[str, Any]


def random_state() -> dict[str, Any]:
    import numpy as np

    torch = sys.modules["torch"]
    state = {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def set_random_state(state: dict[str, Any]) -> None:
    import numpy as np

    torch = sys.modules["torch"]
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


def _is_plain(value: Any) -> bool:
    if isinstance(value, collections.defaultdict) and not isinstance(value.default_factory, type):
        return False  # it would not pickle
    if isinstance(value, dict):
        return all(map(_is_plain, [*value, *value.values()]))
    if isinstance(value, (list, tuple, set, collections.deque)):
        return all(map(_is_plain, value))
    if isinstance(value, sys.modules["torch"].Tensor):
        return value.numel() <= _SMALL_TENSOR and not value.requires_grad
    return value is None or isinstance(value, (numbers.Number, str))


def counters_of(callbacks: Iterable[Any]) -> list[dict[str, Any]]:
    """Return a copy of each callback's plain attributes. A text is left out, as it may name a temporary folder."""
    states = []
    for callback in callbacks:
        attributes = getattr(callback, "__dict__", {}).items()
        states.append({name: value for name, value in attributes if _is_plain(value) and not isinstance(value, str)})
    return copy.deepcopy(states)


def set_counters(callbacks: Iterable[Any], states: list[dict[str, Any]]) -> None:
    for callback, state in zip(callbacks, states):
        for name, value in state.items():
            own = vars(callback).get(name)
            if isinstance(own, list) and isinstance(value, list):  # in place, since the program may hold it too
                own[:] = value
            elif isinstance(own, dict) and isinstance(value, dict):
                own.clear()
                own.update(value)
            else:
                vars(callback)[name] = value


@contextlib.contextmanager
def leaving_no_trace(callbacks: list[Any]) -> Iterator[None]:
    """Put back the random generators and the callbacks' counters after the block."""
    state = random_state()
    counters = counters_of(callbacks)
    try:
        yield
    finally:
        set_counters(callbacks, counters)
        set_random_state(state)


def _tensors_in(value: Any, depth: int = 3) -> Iterator[Any]:
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, torch.nn.Module):
        yield from value.parameters()
        yield from value.buffers()
    elif depth and isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _tensors_in(value[key], depth - 1)
    elif depth and isinstance(value, (list, tuple)):
        for inner in value:
            yield from _tensors_in(inner, depth - 1)


def take(model: Any, optimizers: list[Any], callbacks: list[Any], batch: Any) -> Snapshot:
    """Return the state of a training that is about to learn from this batch."""
    groups = [(optimizer, group) for optimizer in optimizers for group in optimizer.param_groups]
    moments = [optimizer.state.get(weight, {}) for optimizer, group in groups for weight in group["params"]]
    held = [getattr(callback, "__dict__", {}) for callback in callbacks]
    facts = {
        "the next batch": digests.Digest(batch).exact,
        "the model": digests.of_tensors(_tensors_in(model)),
        "the learning rate": [session.as_number(group.get("lr")) for _, group in groups],
        "the optimizer's state": digests.of_tensors(_tensors_in(moments)),
        "the callbacks' state": [len(callbacks), digests.of_tensors(_tensors_in(held))],
    }
    return {"facts": facts, "random": random_state(), "counters": counters_of(callbacks)}


def restore_and_check(saved: Snapshot, model: Any, optimizers: list[Any], callbacks: list[Any], batch: Any) -> None:
    """Put back what the snapshot holds, and have the trial start over if anything else differs from it."""
    set_counters(callbacks, saved["counters"])
    set_random_state(saved["random"])
    for name, value in take(model, optimizers, callbacks, batch)["facts"].items():
        if value != saved["facts"][name]:
            session.start_over(name)


def check_number(name: str, saved: float, now: float) -> None:
    if not (math.isclose(saved, now, rel_tol=_SAME_AS_SHARE) or repr(saved) == repr(now)):
        session.start_over(name)


def _file(checkpoint: Path, rank: int) -> Path:
    return checkpoint / f"tuner_snapshot_{rank}.pkl"


def save(snapshot: Snapshot, checkpoint: Path, rank: int) -> None:
    if checkpoint.is_dir():
        _file(checkpoint, rank).write_bytes(pickle.dumps(snapshot))


def load(checkpoint: Path, rank: int) -> Snapshot | None:
    """Return this rank's snapshot, or None if the checkpoint has no whole one."""
    try:
        return pickle.loads(_file(checkpoint, rank).read_bytes())
    except Exception:  # as when it was cut off, or names a class that is gone
        return None


def forbid(checkpoint: Path) -> None:
    """Mark a checkpoint from which the program could not go on, such as one of its second training."""
    if checkpoint.is_dir():
        (checkpoint / session.NO_RESUME_FILE).touch()
