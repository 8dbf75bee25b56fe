"""Run one search, from a space file to a finished run folder.

The command line and `tuner.run` both call this.
`import tuner` loads this module, so each step imports what it needs. Bad input is then refused before Ray has loaded.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tuner import collector
from tuner.errors import InputError, Interrupted, RayDied, SettingError, first_line
from tuner.lock import locked
from tuner.result import Result

if TYPE_CHECKING:
    from tuner.checkpoints.retention import Retention
    from tuner.record.folder import RunFolder
    from tuner.record.heartbeat import Heartbeat
    from tuner.record.inputs import Inputs
    from tuner.record.past_run import PastRun
    from tuner.record.warm_start import EarlierSearch
    from tuner.runtime.driver.preflight import Checked
    from tuner.space.load import Space
    from tuner.views.terminal import Terminal

Source = str | os.PathLike[str] | Mapping[str, Any]
_SLOW_IMPORTS = ("tuner.search.search", "ray", "ray.tune")


@dataclass(frozen=True, kw_only=True)
class Options:
    out: str | os.PathLike[str] | None = None
    trainings: float | str | None = None
    trials: int | None = None
    overrides: Mapping[str, Any] | None = None
    address: str | None = None
    dashboard: bool = True
    quiet: bool = False
    verbose: bool = False
    accept_changes: bool = False


class _Preflight(NamedTuple):
    warm_start: list[EarlierSearch]
    past_runs: list[PastRun]
    found: Checked


def dry_run(source: Source, options: Options, log: Path | None = None) -> None:
    """Check the input, then show the most that the search can cost and how a past `log` would be read."""
    from tuner.reports.logs.preview import preview
    from tuner.runtime.driver import cluster, resources
    from tuner.views.dry_run import describe, describe_data
    from tuner.views.terminal import Terminal

    space = _load(source, options)
    terminal = Terminal(options.quiet)
    is_local = cluster.chosen_address(options.address) is None
    checked = _check(space, is_local, terminal)
    terminal.say(describe(space.spec.hidden(), checked.past_runs, checked.warm_start))
    if checked.found.data:
        terminal.say(describe_data(checked.found.data))
    try:
        if is_local:
            resources.check_this_machine(space.spec.resources)
    except SettingError as error:
        terminal.say(f"Warning: {space.document.place(error.path)}: {error}")
    if log:
        terminal.say(space.masked("\n".join(["", *preview(space.spec, log)])))


@collector.seldom()
def run_search(source: Source, options: Options) -> Result:
    """Run a search, or resume the search that the run folder holds."""
    from tuner.record.default_out import make_room
    from tuner.record.folder import RunFolder
    from tuner.record.heartbeat import Heartbeat
    from tuner.record.inputs import Inputs
    from tuner.record.origin import leave_job_folder, refuse_job_folder
    from tuner.runtime.driver import cluster, resources
    from tuner.runtime.environment import on_signals, outliving_the_terminal
    from tuner.views.live.process import served_beside
    from tuner.views.terminal import Terminal
    from tuner.views.trackers.process import reported_to

    space = _load(source, options)
    terminal = Terminal(options.quiet)
    name = "search" if isinstance(source, Mapping) else Path(source).stem
    out = Path(options.out or Path("runs", name))
    is_local = cluster.chosen_address(options.address) is None and not cluster.is_running()
    refuse_job_folder(out)
    with on_signals(), outliving_the_terminal():
        if is_local:
            with space.document.blame():
                resources.check_this_machine(space.spec.resources)
        checked = _check(space, is_local, terminal, preload=_SLOW_IMPORTS)
        inputs = Inputs(space, out, checked.found.recordings, checked.found.bleu_tokenizer)
        if isinstance(source, Mapping) and options.out is None and not options.accept_changes:
            make_room(out, space, inputs, terminal.say)
        # The page outlasts the lock, so that it can show that the search is over.
        with contextlib.ExitStack() as page, locked(out), Heartbeat(out) as heartbeat:
            changed = inputs.changed_code(out) + inputs.changed_data(out)
            # These may lie in a folder of data. A new token is no change, and their settings are compared one by one.
            changed = sorted(set(changed).difference(space.files_with_secrets()))
            space.given_as = dataclasses.replace(space.given_as, address=options.address)
            run = RunFolder.begin(out, space, changed, options.accept_changes)
            leave_job_folder(out)
            inputs.begin(run.record)

            def open_page() -> str | None:
                return page.enter_context(served_beside(out, terminal.say)) if options.dashboard else None

            try:
                with reported_to(space.spec.report_to, out, space.find_secrets(), terminal.say):
                    return _search(space, run, checked, inputs, bool(changed), options, terminal, open_page, heartbeat)
            finally:
                with contextlib.suppress(OSError):  # as on a full disk, which must not hide the first error
                    inputs.end()


def _load(source: Source, options: Options) -> Space:
    from tuner.space.load import load_space

    overrides = dict(options.overrides or {})
    if options.trainings is not None:
        overrides["search.trainings"] = options.trainings
    if options.trials is not None:
        overrides["search.trials"] = options.trials
    try:
        return load_space(source, overrides)
    except InputError:
        from tuner.trainers.starter_from_config import refuse_trainers_file

        if not isinstance(source, Mapping):
            refuse_trainers_file(Path(source))
        raise


def _check(space: Space, is_local: bool, terminal: Terminal, preload: Iterable[str] = ()) -> _Preflight:
    """Refuse bad input. The modules of `preload` are imported meanwhile, if there is a wait."""
    from tuner.record.warm_start import earlier_searches
    from tuner.runtime import function
    from tuner.runtime.driver import preflight
    from tuner.trainers.past_runs import read_past_runs
    from tuner.views.trackers.process import require_trackers

    function.refuse_while_importing()
    for note in space.notes:
        terminal.say(f"Note: {space.masked(note)}")
    with space.document.blame():
        require_trackers(space.spec.report_to)
        warm_start = earlier_searches(space)
        past_runs = read_past_runs(space.spec, space.folder)
        found = preflight.check(space, is_local, preload)
    for note in found.notes:
        terminal.say(f"Note: {space.masked(note)}")
    return _Preflight(warm_start, past_runs, found)


def _search(
    space: Space,
    run: RunFolder,
    checked: _Preflight,
    inputs: Inputs,
    has_changed: bool,
    options: Options,
    terminal: Terminal,
    open_page: Callable[[], str | None],
    heartbeat: Heartbeat,
) -> Result:
    from tuner.checkpoints.retention import Retention
    from tuner.outcome.final_steps import to_average, to_score
    from tuner.record.warm_start import counted_trials
    from tuner.search.search import Search
    from tuner.space.changes import Changes
    from tuner.steering.handler import RequestHandler
    from tuner.views.cost import most_cost
    from tuner.views.leaderboard import tally
    from tuner.views.outputs import Outputs
    from tuner.views.status import Status
    from tuner.views.warm_start import what_is_learnt

    def note(text: str) -> None:
        terminal.say(f"Note: {text}")

    with space.document.blame():
        retention = Retention(run, note)
    outputs = Outputs(run, retention, before_a_copy=lambda: heartbeat.beat("copying"))
    progress = terminal.follow(run)
    if run.record.trials:
        terminal.say(f"Going on with {run.path}: {tally(run)}")
    if steered := Changes.between(run.given, run.spec):
        note(f"as was set from outside the space file, {steered.describe()}.")
    for past_run in checked.past_runs:
        if past_run.doubt:
            note(f"The past run {past_run.name} only informs the sampler, as {past_run.doubt}.")
    for line in what_is_learnt(run.spec, checked.warm_start):
        terminal.say(f"Warm start: {line}.")
    earlier = counted_trials(checked.warm_start)
    search = Search(run.spec, run.record, earlier, retention.is_stored, note, options.accept_changes, checked.past_runs)
    if has_changed:
        search.redo_runs_that_ignored_their_seed()
    handler = RequestHandler(run, search, terminal.say)

    def tick() -> None:
        heartbeat.beat("searching")
        inputs.tick()
        outputs.tick()
        progress.tick()

    try:
        handler.answer_all()
        search.prune_leftovers()
        if search.planner.has_work() or to_score(run, retention.is_stored) or to_average(run, retention.is_stored):
            from tuner.runtime.driver.cluster import chosen_address
            from tuner.runtime.driver.launch import RayOptions, launch

            if run.record.trials:
                outputs.refresh()  # an edit of the constraints may have changed the winner
            terminal.say(f"It costs {most_cost(run.spec, run.record)}.")
            ray_options = RayOptions(
                address=chosen_address(options.address),
                dashboard=options.dashboard,
                is_left_to_workers=checked.found.is_left_to_workers,
                verbose=options.verbose,
            )
            terminal.say(f"{'Joining' if ray_options.address else 'Starting'} Ray. Results go to {run.path}")
            with progress.shown():
                launch(
                    space,
                    run,
                    search,
                    handler,
                    retention,
                    ray_options,
                    live_page=open_page(),
                    say=terminal.say,
                    tick=tick,
                    tick_while_scoring=lambda: heartbeat.beat("scoring"),
                    inputs=inputs,
                )
            heartbeat.beat("saving")
            retention.sweep()
        search.close()
        result = outputs.finish()
    except (KeyboardInterrupt, RayDied) as interruption:
        _write_results_so_far(run, retention, terminal, interruption)
        raise
    except Exception:
        with contextlib.suppress(OSError):  # the first error says more
            _write_results_so_far(run, retention, terminal)
        raise
    _finish_models(result, run, retention, terminal)
    if reason := search.planner.ledger.reason_to_give_up():
        terminal.say(f"The search stopped early: {reason}.")
    terminal.closing(run, Status.at_the_end(run))
    return run.usable_result(result)


def _write_results_so_far(
    live: RunFolder, retention: Retention, terminal: Terminal, cause: BaseException | None = None
) -> None:
    from tuner.record.folder import RunFolder
    from tuner.views.leaderboard import tally
    from tuner.views.outputs import Outputs

    retention.store.retries = False
    # From the file: a signal may have come between writing an event and acting on it.
    run = RunFolder.read(live.path)
    run.with_secrets = live.with_secrets
    run.record.cut_off()
    result = Outputs(run, retention).finish(is_interrupted=True)
    if cause:
        advice = " The same command goes on from here." if isinstance(cause, KeyboardInterrupt) else ""
        terminal.say(f"Stopped at {tally(run)}.{advice}")
    if isinstance(cause, Interrupted) and cause.args[0] == signal.SIGINT:  # SIGTERM is often a machine's last warning
        _finish_models(result, run, retention, terminal)


def _finish_models(result: Result, run: RunFolder, retention: Retention, terminal: Terminal) -> None:
    """Make whole models of `best_checkpoint/` and `soup/`. This waits for the end, as it loads and saves each."""
    from tuner.training import shipping

    if not (run.spec.task and result.best):
        return
    for published in (retention.published, retention.published_soup):
        try:
            shipping.finish_published(published, result.best.config, terminal.say)
        except Exception as error:  # as when memory runs out; the search's result must still be told
            terminal.say(
                f"Warning: {published.path} is not yet a whole model ({first_line(error)}). "
                "The same command tries again."
            )
