"""At the end of a built-in task's search, the driver has a worker score the models, and then make the soup."""

from collections.abc import Callable
from typing import Any

import ray

from tuner.record.events import Averaged, Scored
from tuner.record.folder import RunFolder
from tuner.runtime.driver import resources
from tuner.runtime.driver.watchdog import AwakeClock
from tuner.runtime.job import Job
from tuner.runtime.worker.scoring import Saved, make_soup, score
from tuner.search.outcome import outcome_of
from tuner.search.ranking import checkpoint_for, soup_candidates

_SLOW_SECONDS = 300
_SETS = 6  # three models, each on the dev and the test set
_LEAST_SECONDS = 3600
_EPOCHS_PER_SET = 5


def _valid_scorings(run: RunFolder) -> list[Scored]:
    has_short_window = any(run.config_of(trial).get("short_window") for trial in run.record.trials)
    return [event for event in run.record.scorings if event.at_full_window or not has_short_window]


def to_score(run: RunFolder, is_stored: Callable[[str], bool]) -> tuple[Saved, Saved | None] | None:
    """Return the winner and the baseline, unless they have their scores or can have none."""
    if not run.spec.task:
        return None
    outcome = outcome_of(run)
    result = outcome.result
    if result.best is None or outcome.scored in _valid_scorings(run):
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


def to_average(
    run: RunFolder, is_stored: Callable[[str], bool]
) -> tuple[Saved, float, list[Saved], Averaged | None] | None:
    """Return the winner, its dev score, what a soup may add and the soup so far, unless all that has been tried."""
    if not run.spec.soup:
        return None
    outcome = outcome_of(run)
    best, scored, soup = outcome.result.best, outcome.scored, outcome.soup
    if not (best and scored and is_stored(scored.best_checkpoint)) or scored.scores.best.dev is None:
        return None
    winner = run.record.trials[best.trial]
    candidates = [saved for saved in soup_candidates(run.spec, run.record, winner) if is_stored(saved.name)]
    is_lost = soup and soup.checkpoint and not is_stored(soup.checkpoint)
    if soup and not is_lost and all(saved.name in soup.tried for saved in candidates):
        return None
    others = [Saved(saved.run.params, saved.name) for saved in candidates]
    return Saved(winner.params, scored.best_checkpoint), scored.scores.best.dev, others, None if is_lost else soup


def time_limit(run: RunFolder, sets: int = _SETS) -> float:
    """Return the seconds that the scoring may take. Scoring one set is less work than an epoch with its validation."""
    if timeout := run.spec.search.trial_timeout:
        return sets * timeout
    longest_epoch = max((seconds for trial in run.record.trials for seconds in trial.durations), default=0)
    return max(_LEAST_SECONDS, _EPOCHS_PER_SET * sets * longest_epoch)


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
            run.record.add_scores(_on_a_worker(job, function, arguments, limit, clock, say, tick))
        except (ray.exceptions.RayError, TimeoutError) as error:
            cause = job.masker.mask(str(error).strip().splitlines()[-1])
            say(f"Warning: {failure} ({cause}). The same command tries again.")

    if models := to_score(run, is_stored):
        say("Scoring the result, for the noise of the dev set and for the test set if there is one.")
        record("the result could not be scored", time_limit(run), score, *models, _valid_scorings(run))
    if ingredients := to_average(run, is_stored):
        say("Averaging the winner's weights with those of other runs, where the dev set gains.")
        sets = 2 * len(ingredients[2]) + 1
        record("the soup could not be made", time_limit(run, sets), make_soup, *ingredients, run.record.soups)


def _on_a_worker(
    job: Job,
    function: Callable[..., Scored | Averaged],
    arguments: tuple[Any, ...],
    limit: float,
    clock: AwakeClock,
    say: Callable[[str], None],
    tick: Callable[[], None],
) -> Scored | Averaged:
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
