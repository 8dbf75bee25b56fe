"""Ask every node that can take a trial whether it has tuner, the data and the checkpoint storage."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.errors import InputError, SettingError, listing
from tuner.runtime.job import Job
from tuner.training import space_check, tasks


def probe_nodes(job: Job) -> None:
    name = f"probe-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe").touch()
        job.store.put(Path(folder), name)
    try:
        faults = _faults(job, name)
    finally:
        job.store.delete(name)
    if faults:
        raise SettingError((), f"this cluster cannot run the search:{listing(faults)}")


def _faults(job: Job, probe: str) -> list[str]:
    look = ray.remote(num_cpus=0, max_calls=1)(_fault_of_this_node)
    shared_job = ray.put(job)
    answers: list[tuple[str, Any]] = []
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            there = look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
            answers.append((node["NodeManagerAddress"], there.remote(shared_job, probe)))
    faults = []
    for address, answer in answers:
        try:
            fault = ray.get(answer)
        except ray.exceptions.RayError as error:
            fault = f"cannot run tuner. Install the same version there. ({str(error).strip().splitlines()[-1]})"
        if fault:
            faults.append(f"node {address} {fault}")
    return faults


def _fault_of_this_node(job: Job, probe: str) -> str | None:
    try:
        reaches_store = probe in job.store.names()
    except OSError:
        reaches_store = False
    if not reaches_store:
        return (
            f"does not reach {job.store.location}, where checkpoints go. Put --out on a shared file system, "
            "or set search.storage to a shared path or an s3:// URI."
        )
    if job.spec.task:
        with tempfile.TemporaryDirectory() as scratch:
            job.enter(Path(scratch))
            try:
                tasks.parse(job.spec.trial_config(space_check.corners(job.spec)[0]))
            except InputError as error:
                return f"lacks an input. Put large files on a shared path. ({error})"
    return None
