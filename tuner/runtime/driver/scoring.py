"""At the end of a built-in task's search, the driver has a worker score the winner, baseline and untuned model."""

from collections.abc import Callable

import ray

from tuner.record.folder import RunFolder
from tuner.runtime.driver import resources
from tuner.runtime.driver.watchdog import AwakeClock
from tuner.runtime.job import Job
from tuner.runtime.worker.scoring import Saved, score
from tuner.search.outcome import summarize
from tuner.search.ranking import checkpoint_for

_SLOW_SECONDS = 300
_SETS = 6  # three models, each on the dev and the test set
_LEAST_SECONDS = 3600
_LONGEST_EPOCHS = 30


def to_score(run: RunFolder, is_stored: Callable[[str], bool]) -> tuple[Saved, Saved | None] | None:
    """Return the winner and the baseline, unless they have their scores or can have none."""
    result = summarize(run) if run.spec.task else None
    if result is None or result.best is None or result.scores:
        return None

    def saved(number: int) -> Saved | None:
        trial = run.record.trials[number]
        checkpoint = checkpoint_for(run.spec, run.record, trial)
        return Saved(trial.params, checkpoint.name) if checkpoint and is_stored(checkpoint.name) else None

    best = saved(result.best.trial)
    if best is None:
        return None
    baseline = saved(result.baseline.trial) if result.baseline else None
    return best, baseline


def time_limit(run: RunFolder) -> float:
    """Return the seconds that the scoring may take. Scoring one set is less work than an epoch with its validation."""
    if timeout := run.spec.search.trial_timeout:
        return _SETS * timeout
    longest_epoch = max((seconds for trial in run.record.trials for seconds in trial.durations), default=0)
    return max(_LEAST_SECONDS, _LONGEST_EPOCHS * longest_epoch)


def score_at_the_end(
    job: Job, run: RunFolder, models: tuple[Saved, Saved | None], clock: AwakeClock, say: Callable[[str], None]
) -> None:
    say("Scoring the result, for the noise of the dev set and for the test set if there is one.")
    need = resources.bundle(job.spec.resources, resources.node_resources())
    task = ray.remote(num_cpus=need["CPU"], num_gpus=need.get("GPU", 0), max_calls=1)(score)
    limit = time_limit(run)
    try:
        call = task.remote(job, *models, run.record.scorings)
        began = clock.now()
        has_told = False
        while not ray.wait([call], timeout=1)[0]:
            if clock.now() - began > limit:
                ray.cancel(call, force=True)
                raise TimeoutError(f"it took over {limit:.0f} s, a limit that search.trial_timeout sets")
            if clock.now() - began > _SLOW_SECONDS and not has_told:
                has_told = True
                say(f"The scoring goes on, or waits for {resources.in_words(need)}. Ctrl-C loses nothing else.")
        run.record.add_scores(ray.get(call))
    except (ray.exceptions.RayError, TimeoutError) as error:  # the search's result must still be told
        cause = job.masker.mask(str(error).strip().splitlines()[-1])
        say(f"Warning: the result could not be scored ({cause}). The same command tries again.")
