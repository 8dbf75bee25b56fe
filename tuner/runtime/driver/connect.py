"""Use the caller's Ray, join a cluster, or start a local one."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence

from tuner.errors import InputError
from tuner.runtime.driver import cluster
from tuner.runtime.driver.cluster import Cluster
from tuner.runtime.driver.local import local_ray

_ALL_LOGGERS = ("ray", "ray.tune", "ray.train", "ray.air")
# They speak of the files that Tune would keep, whose job the record does.
_MISLEADING_LOGGERS = ("ray.tune.analysis", "ray.tune.experiment", "ray.tune.search")


@contextlib.contextmanager
def connect(
    address: str | None, dashboard: bool, threads: int, verbose: bool = False, say: Callable[[str], None] = print
) -> Iterator[Cluster]:
    """Connect to Ray for the block. A Ray that the caller has already started is used as it is, and left running."""
    with _silenced(_MISLEADING_LOGGERS if verbose else _ALL_LOGGERS):
        if cluster.is_running():
            yield Cluster(is_local=False)
        else:
            connection = _joined(address, verbose) if address else local_ray(dashboard, threads, verbose, say)
            with connection as connected:
                yield connected


@contextlib.contextmanager
def _joined(address: str, verbose: bool) -> Iterator[Cluster]:
    import ray

    try:
        dashboard = cluster.init(verbose, address=address)
    except Exception as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield Cluster(is_local=False, dashboard=dashboard)
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _silenced(names: Sequence[str]) -> Iterator[None]:
    import ray.tune  # noqa: F401  it sets up its loggers as it loads

    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
