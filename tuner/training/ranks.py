"""Join data-parallel ranks and sum over them. With one process the sums change nothing.

Gradients are summed after the backward pass, so the two do not overlap as under DistributedDataParallel.
"""

import os
from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.distributed as dist

# An optimizer imports this, and its default arguments would then keep the group alive after `leave`.
# A thread of gloo's that outlives the interpreter aborts the process.
import torch.distributed.nn

T = TypeVar("T")


def store_at(address: tuple[str, int], rank: int, size: int, listener: int | None) -> dist.Store:
    """Return the ranks' rendezvous store. Rank 0 serves it on the socket that it has already opened."""
    return dist.TCPStore(*address, size, rank == 0, master_listen_fd=listener, wait_for_workers=False)


def join(use_nccl: bool, store: dist.Store | None = None) -> None:
    """Join the process group as the rank that the environment names, as torchrun sets it."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    own_rank = int(os.environ["RANK"])
    world_size = int(os.environ["WORLD_SIZE"])
    dist.init_process_group("nccl" if use_nccl else "gloo", store=store, rank=own_rank, world_size=world_size)


def leave() -> None:
    """Leave the process group. With NCCL this returns only once every rank has called it."""
    if dist.is_initialized():
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def total(values: Sequence[float]) -> list[float]:
    if count() == 1:
        return list(values)
    sums = torch.tensor(values, dtype=torch.float64, device=device() if dist.get_backend() == "nccl" else "cpu")
    dist.all_reduce(sums)
    return sums.tolist()


def sum_in_place(values: torch.Tensor) -> None:
    if count() > 1:
        dist.all_reduce(values)


def gather(value: T) -> list[T]:
    """Return every rank's value. This also acts as a barrier."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def share_buffers(model: torch.nn.Module) -> None:
    """Give every rank the buffers that rank 0 saves. Each rank's batch norm has seen only its own examples."""
    if count() == 1:
        return
    saved = model.state_dict()
    for name, buffer in model.named_buffers():
        if name in saved:
            dist.broadcast(buffer, src=0)


def sum_gradients(parameters: Sequence[torch.Tensor]) -> None:
    """Sum the gradients over ranks. Unlike DistributedDataParallel's mean, a sum suits uneven or empty shards."""
    if count() == 1:
        return
    # One all-reduce carries the gradients and, after them, how many ranks have a gradient for each parameter.
    present = parameters[0].new_tensor([p.grad is not None for p in parameters])
    local = [p.new_zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in parameters]
    flat = torch.cat([*local, present])
    dist.all_reduce(flat)
    *gradients, present = flat.split([p.numel() for p in parameters] + [len(parameters)])
    for parameter, gradient, used in zip(parameters, gradients, present.tolist(), strict=True):
        parameter.grad = gradient.view_as(parameter) if used else None
