"""Have a worker score the models and then make the soup, at the end of a built-in task's search."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from tuner.outcome.final_steps import to_average, to_score
from tuner.record.events import Averaged, Scored
from tuner.record.folder import RunFolder
from tuner.runtime.driver import resources
from tuner.runtime.driver.watchdog import AwakeClock
from tuner.runtime.job import Job
from tuner.runtime.worker.scoring import make_soup, on_a_new_worker, score

_SLOW_SECONDS = 300
_SETS_TO_SCORE = 6  # three models, each on the dev and the test set


def time_limit(run: RunFolder, sets: int) -> float:
    """Return the seconds that the scoring may take. Without `trial_timeout` there is none: a test set may be large."""
    return sets * (run.spec.search.trial_timeout or math.inf)


@dataclass
class Scoring:
    job: Job
    run: RunFolder
    is_stored: Callable[[str], bool]
    clock: AwakeClock
    say: Callable[[str], None]
    tick: Callable[[], None]
    has_begun: bool = False

    def complete(self, worker: Any = None) -> None:
        """Record the final scores and the soup, where they are missing. Only the first call does anything.

        `worker` is a trial's idle actor, which has the libraries and the data loaded. Without one, a new one starts.
        """
        if self.has_begun:
            return
        self.has_begun = True
        run = self.run

        def record(failure: str, sets: int, function: Callable[..., Scored | Averaged], *arguments: Any) -> None:
            nonlocal worker
            try:
                run.record.write(self._call(worker, function, arguments, time_limit(run, sets)))
            except (ray.exceptions.RayError, TimeoutError) as error:  # which must not hide the search's result
                worker = None
                cause = self.job.masker.mask(str(error).strip().splitlines()[-1])
                self.say(f"Warning: {failure} ({cause}). The same command tries again.")

        if models := to_score(run, self.is_stored):
            self.say("Scoring the result, for the noise of the dev set and for the test set if there is one.")
            record("the result could not be scored", _SETS_TO_SCORE, score, *models, run.record.scorings)
        if plan := to_average(run, self.is_stored):
            self.say("Averaging the winner's weights with those of other runs, where the dev set gains.")
            sets = 2 * len(plan.candidates) + 2  # a dev set each and one test set, guarded and unguarded
            record("the soup could not be made", sets, make_soup, *plan, run.record.soups)

    def _call(
        self, worker: Any, function: Callable[..., Scored | Averaged], arguments: tuple[Any, ...], limit: float
    ) -> Scored | Averaged:
        """Call the function where a trial would run, with the worker's process before the other arguments."""
        need = resources.bundle(self.job.spec.resources, resources.node_resources())
        if worker:
            call = worker.call.remote(function, *arguments)
        else:
            task = ray.remote(num_cpus=need["CPU"], num_gpus=need.get("GPU", 0), max_calls=1)(on_a_new_worker)
            call = task.remote(self.job, function, *arguments)
        began = self.clock.now()
        has_told = False
        while (seconds := self.clock.now() - began) < limit:
            self.tick()
            if ray.wait([call], timeout=1)[0]:
                return ray.get(call)
            if seconds > _SLOW_SECONDS and not has_told:
                has_told = True
                self.say(f"The scoring goes on, or waits for {resources.in_words(need)}. Ctrl-C loses nothing else.")
        if worker:
            ray.kill(worker)
        else:
            ray.cancel(call, force=True)
        raise TimeoutError(f"it took over {limit:.0f} s, a limit that search.trial_timeout sets")
