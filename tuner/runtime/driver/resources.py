"""Work out what a trial reserves, and how many trials fit."""

import os

from tuner.errors import SettingError
from tuner.runtime import ray_private
from tuner.runtime.environment import is_slurm_job_without_gpus
from tuner.space.spec import Resources

Amounts = dict[str, float]  # by Ray's names, such as CPU and GPU
_ROUNDING = 1e-9


def local_resources() -> Amounts:
    cpus = ray_private.cpu_count()
    if hasattr(os, "sched_getaffinity"):  # Slurm and taskset give fewer than the machine has
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    cpus = min(cpus, int(os.environ.get("SLURM_CPUS_ON_NODE", cpus)))  # not every Slurm binds a job to its CPUs
    return {"CPU": max(1, cpus), "GPU": gpus_in_sight()}


def gpus_in_sight() -> int:
    return 0 if is_slurm_job_without_gpus() else int(ray_private.gpu_count())


def node_resources() -> list[Amounts]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def live_nodes() -> set[str]:
    import ray

    return {node["NodeID"] for node in ray.nodes() if node["Alive"]}


def is_waiting_for_room() -> bool:
    import ray

    return any(group["state"] in ("PENDING", "RESCHEDULING") for group in ray.util.placement_group_table().values())


def in_words(amounts: Amounts) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in amounts.items())


def bundle(resources: Resources, nodes: list[Amounts]) -> Amounts:
    """Return the resources that one worker reserves."""
    gpus = resources.gpus
    if gpus is None:  # with another kind of GPU, training would most likely run on the CPU, a trial at a time
        has_gpu = any(node.get("GPU") for node in nodes) and ray_private.has_cuda_gpus()
        gpus = 1.0 if has_gpu else 0.0
    return {"CPU": resources.cpus, "GPU": gpus} if gpus else {"CPU": resources.cpus}


def can_run_on(need: Amounts, node: Amounts) -> bool:
    return trials_that_fit(need, 1, [node]) > 0


def trials_that_fit(need: Amounts, workers: int, nodes: list[Amounts]) -> int:
    def workers_on(node: Amounts, name: str) -> int:
        have = node.get(name, 0)
        if name == "GPU" and need[name] < 1:  # a share cannot span two GPUs
            return int(have) * int(1 / need[name] + _ROUNDING)
        return int(have / need[name] + _ROUNDING)

    by_node = [min(workers_on(node, name) for name in need) for node in nodes]  # the scarcest resource decides
    return sum(by_node) // workers


def check_resources(resources: Resources, nodes: list[Amounts], holder: str) -> None:
    need = bundle(resources, nodes)
    for name, key in (("CPU", "cpus"), ("GPU", "gpus")):
        if name in need and not trials_that_fit({name: need[name]}, resources.workers, nodes):
            have = " + ".join(f"{node.get(name, 0):g}" for node in nodes)
            each = f" ({resources.workers} workers of {need[name]:g})" if resources.workers > 1 else ""
            problem = f"a trial needs {need[name] * resources.workers:g} {name}s{each}, but {holder} has {have}"
            is_own = key in resources.model_fields_set
            raise SettingError(("resources", key if is_own else "workers"), f"{problem}. Lower it, or use --address.")


def check_this_machine(resources: Resources) -> None:
    if resources.gpus or resources.cpus > 1 or resources.workers > 1:  # else any machine will do, and Ray can wait
        check_resources(resources, [local_resources()], "this machine")
