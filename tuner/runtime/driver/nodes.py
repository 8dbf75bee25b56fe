"""Wait for a node that can take a trial, and check that each has tuner, the data and the storage."""

import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.errors import InputError, SettingError, TunerError, listing
from tuner.runtime.driver import preflight, resources
from tuner.runtime.job import Job
from tuner.space.spec import Spec
from tuner.training import space_check, tasks

_MOST_MINUTES = 60  # a cloud may take long to find a GPU


def await_nodes(spec: Spec, say: Callable[[str], None]) -> None:
    nodes = resources.node_resources()
    need = resources.bundle(spec.resources, nodes)
    workers = spec.resources.workers
    if spec.resources.gpus is None and "GPU" not in need:
        say("Note: no node has a GPU, so trials reserve none. If the cluster adds some on demand, set resources.gpus.")
    if resources.trials_that_fit(need, workers, nodes):
        return
    offered = {name for node in nodes for name, amount in node.items() if amount}
    lacks_such_nodes = not offered.issuperset(need)
    if not lacks_such_nodes and spec.search.concurrency is None:  # with it, the user may be counting on an autoscaler
        resources.check_resources(spec.resources, nodes, "the cluster")
    wanted = resources.in_words(need) + (f" for each of {workers} workers" if workers > 1 else "")
    say(f"No node that is up can take a trial. Asked the cluster for {wanted}, and waiting for its autoscaler.")
    request = ray.util.placement_group([need] * workers)  # an autoscaler adds nodes for those that are pending
    has_come = any(request.wait(timeout_seconds=1) for _ in range(60 * _MOST_MINUTES))
    ray.util.remove_placement_group(request)
    if not has_come:
        raise TunerError(
            f"No node with {wanted} has come in {_MOST_MINUTES} minutes. Add one, or lower `resources`. "
            "The same command then goes on."
        )
    say("A node has come.")


def probe_nodes(job: Job, checks_inputs: bool) -> list[str]:
    """Check that every node that could take a trial can run the search.

    With `checks_inputs`, one of them also makes the checks that the driver could not, and their notes are returned.
    """
    need = resources.bundle(job.spec.resources, resources.node_resources())
    nodes = [node for node in ray.nodes() if node["Alive"] and resources.can_run_on(need, node["Resources"])]
    name = f"probe-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe").touch()
        job.store.put(Path(folder), name)
    shared_job = ray.put(job)
    try:
        faults = _faults(nodes, shared_job, name)
    finally:
        job.store.delete(name)
    if faults:
        raise SettingError((), f"this cluster cannot run the search:{listing(faults)}")
    if not (checks_inputs and nodes):
        return []
    found = ray.get(_on(nodes[0], _check_inputs).remote(shared_job))
    if isinstance(found, SettingError):
        raise SettingError(found.path, f"on node {nodes[0]['NodeManagerAddress']}: {job.masker.mask(found.problem)}")
    return found


def _on(node: dict[str, Any], function: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.remote(num_cpus=0, max_calls=1)(function).options(scheduling_strategy=there)


def _faults(nodes: list[dict[str, Any]], shared_job: Any, probe: str) -> list[str]:
    answers = [_on(node, _fault_of_this_node).remote(shared_job, probe) for node in nodes]
    faults = []
    for node, answer in zip(nodes, answers, strict=True):
        try:
            fault = ray.get(answer)
        except ray.exceptions.RayError as error:
            has_gone = node["NodeID"] not in resources.live_nodes()
            cause = str(error).strip().splitlines()[-1]
            fault = None if has_gone else f"cannot run tuner. Install the same version there. ({cause})"
        if fault:
            faults.append(f"node {node['NodeManagerAddress']} {fault}")
    return faults


def _fault_of_this_node(job: Job, probe: str) -> str | None:
    with tempfile.TemporaryDirectory() as scratch:
        job.enter(Path(scratch))  # first, since `env` may hold the storage's keys
        try:
            reaches_store = probe in job.store.names()
        except OSError:
            reaches_store = False
        if not reaches_store:
            return (
                f"does not reach {job.store.location}, where checkpoints go. Put --out on a shared file system, "
                "or set search.storage to a shared path or an s3:// URI."
            )
        try:
            if job.spec.task:
                tasks.parse(job.spec.trial_config(space_check.corners(job.spec)[0]))
        except InputError as error:
            return f"lacks an input. Put large files on a shared path. ({error})"
    return None


def _check_inputs(job: Job) -> list[str] | SettingError:
    with tempfile.TemporaryDirectory() as scratch:
        job.enter(Path(scratch))
        try:
            return preflight.check_inputs(job.spec, job.folder, is_on_a_worker=True, has_function=bool(job.function))
        except SettingError as error:
            return error
