"""Has a built-in task's winner, baseline and untuned model scored, at the end of its search."""

from collections.abc import Callable

import ray

from tuner.checkpoints.retention import Retention
from tuner.record.folder import RunFolder
from tuner.runtime.driver import resources
from tuner.runtime.job import Job
from tuner.runtime.worker.scoring import Saved, score
from tuner.search.outcome import summarize

_SLOW_SECONDS = 300


def to_score(run: RunFolder, retention: Retention) -> tuple[Saved, Saved | None] | None:
    """The winner and the baseline, unless they have their scores or can have none."""
    result = summarize(run) if run.spec.task else None
    if result is None or result.best is None or result.scores:
        return None

    def saved(number: int) -> Saved | None:
        name = retention.best_of(number)
        return Saved(run.record.trials[number].params, name) if name else None

    best = saved(result.best.trial)
    if best is None:
        return None
    baseline = saved(result.baseline.trial) if result.baseline else None
    return best, baseline


def score_at_the_end(job: Job, run: RunFolder, retention: Retention, say: Callable[[str], None]) -> None:
    models = to_score(run, retention)
    if models is None:
        return
    say("Scoring the result, for the noise of the dev set and for the test set if there is one.")
    need = resources.bundle(job.spec.resources, resources.node_resources())
    task = ray.remote(num_cpus=need["CPU"], num_gpus=need.get("GPU", 0), max_calls=1)(score)
    try:
        call = task.remote(job, *models, run.record.scorings)
        is_ready = ray.wait([call], timeout=_SLOW_SECONDS)[0]
        if not is_ready:
            say(f"The scoring goes on, or waits for {resources.in_words(need)}. Ctrl-C loses nothing else.")
        run.record.add_scores(ray.get(call))
    except ray.exceptions.RayError as error:  # the search's result must still be told
        cause = job.masker.mask(str(error).strip().splitlines()[-1])
        say(f"Warning: the result could not be scored ({cause}). The same command tries again.")
