"""Bring up Ray for a search, check that its nodes can do the work, and run the trials."""

import contextlib
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from tuner.errors import InputError, SettingError, listing
from tuner.runtime import cluster, preflight
from tuner.runtime.job import Job
from tuner.runtime.keeper import Keeper
from tuner.search.search import Search
from tuner.space.load import Space


def launch(
    space: Space,
    search: Search,
    keeper: Keeper,
    address: str | None,
    dashboard: bool,
    on_ready: Callable[[cluster.Cluster], None],
    tick: Callable[[], None],
) -> None:
    from ray import cloudpickle

    spec = space.spec
    job = Job(spec, space.folder, keeper.run.path.absolute(), keeper.store)
    if space.config_file:
        job.config_text, job.config_suffix = space.config_file.text, Path(space.config_file.name).suffix
    if space.function:
        try:
            job.function = cloudpickle.dumps(space.function)
        except Exception as error:
            raise InputError(
                f"train: the function cannot be sent to workers ({error}). Name it as file.py:name."
            ) from None
    is_borrowed = cluster.is_running()
    with cluster.connect(address, dashboard, spec.resources.threads) as ray_cluster:
        from tuner.runtime.dashboard import trials_page
        from tuner.runtime.engine import Engine

        job.variables, job.import_paths = ray_cluster.trial_variables, [str(Path(path).absolute()) for path in sys.path]
        if not ray_cluster.is_local:
            job.pack()
            with space.document.blame():
                if spec.search.concurrency is None:  # with it, the user may be counting on an autoscaler
                    preflight.check_resources(spec.resources, cluster.node_resources(), "the cluster")
                _probe(job)
        ray_cluster.trials_page = ray_cluster.dashboard and trials_page(ray_cluster.dashboard)
        on_ready(ray_cluster)
        Engine(search, job, keeper, tick).run(wind_down=is_borrowed)


def _probe(job: Job) -> None:
    """Ask every node that can take a trial whether it has tuner, the data and the checkpoint storage."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    name = f"probe-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe").touch()
        job.store.put(Path(folder), name)
    try:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        look, shared = ray.remote(num_cpus=0, max_calls=1)(_look), ray.put(job)
        answers = [
            look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(shared, name)
            for node in nodes
        ]
        faults = []
        for node, answer in zip(nodes, answers, strict=True):
            try:
                fault = ray.get(answer)
            except ray.exceptions.RayError as error:
                fault = f"cannot run tuner. Install the same version there. ({str(error).strip().splitlines()[-1]})"
            faults += [f"node {node['NodeManagerAddress']} {fault}"] * bool(fault)
    finally:
        job.store.delete(name)
    if faults:
        raise SettingError((), f"this cluster cannot run the search:{listing(faults)}")


def _look(job: Job, probe: str) -> str:
    from tuner.training import tasks

    with contextlib.suppress(OSError):
        if probe in job.store.names():
            probe = ""
    if probe:
        return (
            f"does not reach {job.store.location}, where checkpoints go. Put --out on a shared file system, "
            "or set search.storage to a shared path or an s3:// URI."
        )
    if job.spec.task:
        with tempfile.TemporaryDirectory() as scratch:
            job.enter(Path(scratch))
            try:
                tasks.parse(job.spec.trial_config({key: param.extremes()[0] for key, param in job.spec.space.items()}))
            except InputError as error:
                return f"lacks an input. Put large files on a shared path. ({error})"
    return ""
