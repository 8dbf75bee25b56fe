"""At the end of a built-in task's search, the driver has a worker score the models, and then make the soup."""

import math
from collections.abc import Callable
from typing import Any

import ray

from tuner.outcome.final_steps import to_average, to_score
from tuner.record.events import Averaged, Scored
from tuner.record.folder import RunFolder
from tuner.runtime.driver import resources
from tuner.runtime.driver.watchdog import AwakeClock
from tuner.runtime.job import Job
from tuner.runtime.worker.scoring import make_soup, score

_SLOW_SECONDS = 300
_SETS = 6  # three models, each on the dev and the test set


def time_limit(run: RunFolder, sets: int) -> float:
    """Return the seconds that the scoring may take. Without `trial_timeout` there is none: a test set may be large."""
    return sets * (run.spec.search.trial_timeout or math.inf)


def score_at_the_end(
    job: Job,
    run: RunFolder,
    is_stored: Callable[[str], bool],
    clock: AwakeClock,
    say: Callable[[str], None],
    tick: Callable[[], None],
) -> None:
    """Record the final scores and the soup, where they are missing. A failure must not hide the search's result."""

    def record(failure: str, limit: float, function: Callable[..., Scored | Averaged], *arguments: Any) -> None:
        try:
            run.record.write(_on_a_worker(job, function, arguments, limit, clock, say, tick))
        except (ray.exceptions.RayError, TimeoutError) as error:
            cause = job.masker.mask(str(error).strip().splitlines()[-1])
            say(f"Warning: {failure} ({cause}). The same command tries again.")

    if models := to_score(run, is_stored):
        say("Scoring the result, for the noise of the dev set and for the test set if there is one.")
        record("the result could not be scored", time_limit(run, _SETS), score, *models, run.record.scorings)
    if plan := to_average(run, is_stored):
        say("Averaging the winner's weights with those of other runs, where the dev set gains.")
        sets = 2 * len(plan.candidates) + 2
        record("the soup could not be made", time_limit(run, sets), make_soup, *plan, run.record.soups)


def _on_a_worker(
    job: Job,
    function: Callable[..., Scored | Averaged],
    arguments: tuple[Any, ...],
    limit: float,
    clock: AwakeClock,
    say: Callable[[str], None],
    tick: Callable[[], None],
) -> Scored | Averaged:
    """Call the function where a trial would run, with the job before the other arguments."""
    need = resources.bundle(job.spec.resources, resources.node_resources())
    task = ray.remote(num_cpus=need["CPU"], num_gpus=need.get("GPU", 0), max_calls=1)(function)
    call = task.remote(job, *arguments)
    began = clock.now()
    has_told = False
    while not ray.wait([call], timeout=1)[0]:
        tick()
        if clock.now() - began > limit:
            ray.cancel(call, force=True)
            raise TimeoutError(f"it took over {limit:.0f} s, a limit that search.trial_timeout sets")
        if clock.now() - began > _SLOW_SECONDS and not has_told:
            has_told = True
            say(f"The scoring goes on, or waits for {resources.in_words(need)}. Ctrl-C loses nothing else.")
    return ray.get(call)
