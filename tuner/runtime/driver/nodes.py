"""Wait until a cluster has a node that can take a trial."""

from collections.abc import Callable

import ray

from tuner.errors import TunerError
from tuner.runtime.driver import resources
from tuner.space.spec import Spec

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
