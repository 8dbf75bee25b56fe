"""Bring up Ray for a search, check that its nodes can do the work, and run the trials."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import cloudpickle

from tuner.checkpoints.retention import Retention
from tuner.checkpoints.store import Store
from tuner.errors import InputError
from tuner.record.folder import RunFolder
from tuner.record.inputs import Inputs
from tuner.runtime import secrets
from tuner.runtime.driver import cluster
from tuner.runtime.driver.connect import connect
from tuner.runtime.driver.dashboard import Dashboard, trials_page
from tuner.runtime.driver.engine import Engine
from tuner.runtime.driver.nodes import await_nodes, probe_nodes
from tuner.runtime.driver.scoring import Scoring
from tuner.runtime.driver.tune_loop import run_on_tune
from tuner.runtime.driver.watchdog import Watchdog
from tuner.runtime.job import Job
from tuner.search.search import Search
from tuner.space.load import Space
from tuner.space.spec import ConfirmSettings
from tuner.steering.handler import RequestHandler
from tuner.training import scripts
from tuner.training.data import cache


@dataclass(frozen=True, kw_only=True)
class RayOptions:
    address: str | None
    """The cluster to join, or None for a local Ray."""
    dashboard: bool
    is_left_to_workers: bool
    """Whether the driver lacks an input, so that a node must check those."""
    verbose: bool


def launch(
    space: Space,
    run: RunFolder,
    search: Search,
    handler: RequestHandler,
    retention: Retention,
    options: RayOptions,
    *,
    live_page: str | None,
    say: Callable[[str], None],
    tick: Callable[[], None],
    tick_while_scoring: Callable[[], None],
    inputs: Inputs,
) -> None:
    """Run the search on Ray. `say` tells the user a line, and `tick` is called several times a second."""
    job = _job_of(space, run, retention.store)
    is_borrowed = cluster.is_running()

    def on_step() -> None:
        if scoring.has_begun:
            return
        if not engine.is_over:  # Tune asks for no more trials, so a request is better left to the next driver
            handler.tick()
        tick()

    def on_free_worker(worker: Any) -> None:
        """Have the last trial's worker do the scoring, before Tune ends it."""
        # On a borrowed Ray, a signal waits for Tune's loop. The first of several ranks cannot work alone.
        can_score = job.spec.task and not is_borrowed and job.spec.resources.workers == 1
        if not can_score or run.record.in_state("running"):
            return
        if not search.planner.has_work():
            search.prune_leftovers()
            scoring.complete(worker)

    with contextlib.ExitStack() as stack:
        with handler.in_background():
            stack.callback(lambda: job.masker.mask_files(run.path.glob("logs/*")))
            watchdog = stack.enter_context(contextlib.closing(Watchdog(say)))
            threads = space.spec.resources.threads
            connected = stack.enter_context(connect(options.address, options.dashboard, threads, options.verbose, say))
            stack.enter_context(watchdog.watching(connected.kill))
            job.variables = connected.trial_variables | {cache.SEARCH_VARIABLE: cache.search_id()}
            job.variables[scripts.MECAB_VARIABLE] = scripts.installed_mecab()
            if not connected.is_local:
                job.pack()
                with space.document.blame():
                    await_nodes(job.spec, say)
                    for note in probe_nodes(job, checks_inputs=options.is_left_to_workers):
                        say(f"Note: {note}")
        if connected.dashboard:
            _announce_dashboard(connected, say)
        elif options.dashboard and connected.is_local:
            say("The Ray dashboard did not start. The search goes on without it.")
        scoring = Scoring(job, run, retention.is_stored, watchdog.clock, say, tick_while_scoring)
        search.prune_leftovers()  # a request to finish may have come while Ray started
        if search.planner.has_work():
            dashboard = Dashboard(run, live_page)
            explain = say if options.verbose else None
            engine = Engine(search, job, run, dashboard, watchdog, on_step, inputs, explain)
            run_on_tune(engine, connected.private_folder, on_free_worker, wind_down=is_borrowed)
        scoring.complete()


def _job_of(space: Space, run: RunFolder, store: Store) -> Job:
    spec = run.spec.restored(space.spec)
    if spec.confirm is None and (rounds := run.record.rounds):  # for the confirmation runs that were cut off
        spec = spec.model_copy(update={"confirm": ConfirmSettings(seed_key=rounds[-1].seed_key)})
    job = Job(spec, space.folder, run.path.absolute(), store, secrets=secrets.values_of(spec.env))
    job.are_setups_overruled = "setup" in run.record.waived
    job.may_choose_dev_set = "dev split" not in run.record.waived
    job.import_paths = [str(Path(path).absolute()) for path in sys.path]
    if space.config_file:
        job.config_text = space.config_file.text
        job.config_suffix = Path(space.config_file.name).suffix
    if space.function:
        try:
            job.function = cloudpickle.dumps(space.function)
        except Exception as error:
            problem = f"train: the function cannot be sent to workers ({error}). Name it as file.py:name."
            raise InputError(problem) from None
    return job


def _announce_dashboard(connected: cluster.Cluster, say: Callable[[str], None]) -> None:
    token = f"  (its token: cat {connected.token_file})" if connected.token_file else ""
    say(f"Ray dashboard: {connected.dashboard}{token}")
    say(f"Trials in it: {connected.dashboard}{trials_page()}")
    if connected.metrics:
        say(f"Prometheus metrics: {connected.metrics}")
