"""Work out the final scores and the soup where trials run: the driver may have neither the data nor a GPU."""

import dataclasses
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.outcome.final_steps import Saved
from tuner.record.events import Averaged, Scored
from tuner.result import Score
from tuner.runtime.job import Job
from tuner.runtime.worker.process import WorkerProcess
from tuner.search.ranking import breaches_in


def on_a_new_worker(job: Job, function: Callable[..., Scored | Averaged], *arguments: Any) -> Scored | Averaged:
    return function(WorkerProcess(job), *arguments)


def _fetched(process: WorkerProcess, saved: Saved) -> Path:
    from tuner.training.trainer import TRAINERS_FILES

    folder = Path(tempfile.mkdtemp(dir=process.scratch), saved.checkpoint)
    process.job.store.get(saved.checkpoint, folder, link=True)
    for file in folder.glob(TRAINERS_FILES):  # the optimizer's state is twice the size of the weights
        file.unlink()
    return folder


def score(process: WorkerProcess, best: Saved, baseline: Saved | None, earlier: list[Scored]) -> Scored:
    """Score the winner and the baseline. Earlier test scores are reused, so that no model is tested twice."""
    from tuner.training.final_scores import Model, score_all

    job = process.job
    known = {event.best_checkpoint: event.scores.best for event in earlier}
    for event in earlier:
        if event.baseline_checkpoint and event.scores.baseline:
            known[event.baseline_checkpoint] = event.scores.baseline

    def model_of(saved: Saved) -> Model:
        return Model(job.spec.trial_config(saved.params), _fetched(process, saved), known.get(saved.checkpoint))

    with process.trial("scores", job.spec.search.seed):
        best_model = model_of(best)
        baseline_model = None
        if baseline:
            baseline_model = best_model if baseline == best else model_of(baseline)
        found = score_all(best_model, baseline_model, earlier[-1].scores.untuned if earlier else None)
    return Scored(best.checkpoint, baseline.checkpoint if baseline else None, *found)


def make_soup(
    process: WorkerProcess,
    winner: Saved,
    dev: float,
    candidates: list[Saved],
    stored: Averaged | None,
    earlier: list[Averaged],
) -> Averaged:
    """Make a greedy soup and store it, unless the `stored` one is as good. `dev` is the winner's score.

    The same ingredients are not tested twice.
    """
    from tuner.training import soup, tasks
    from tuner.training.final_scores import Scorer

    job = process.job

    def is_allowed(figures: dict[str, float]) -> bool:
        return not breaches_in(job.spec, figures)

    tried = [saved.checkpoint for saved in candidates]
    with process.trial("soup", job.spec.search.seed):
        config, *others = (tasks.parse(job.spec.trial_config(saved.params)) for saved in (winner, *candidates))
        mixable = (
            _fetched(process, saved)
            for saved, other in zip(candidates, others, strict=True)
            if soup.can_be_mixed(config, other)
        )
        own = _fetched(process, winner)
        alone = soup.Soup(own, [own], dev)
        check = is_allowed if job.spec.constraints else None
        found = soup.greedy_soup(config, alone, mixable, process.scratch, check)
        ingredients = [path.name for path in found.ingredients]
        cost = job.spec.goal.cost
        stored_dev = stored.score.dev if stored and stored.score else None
        if stored and stored_dev is not None and cost(stored_dev) <= cost(found.dev):
            return dataclasses.replace(stored, tried=tried)
        if found is alone:
            return Averaged(ingredients, tried)
        known = [event.score for event in earlier if event.score and event.ingredients == ingredients]
        if known:
            test, test_unguarded = known[0].test, known[0].test_unguarded
        else:
            test, test_unguarded = Scorer(config, found.folder).test_scores()
        name = f"soup_{uuid.uuid4().hex[:8]}"
        job.store.put(found.folder, name)
    return Averaged(ingredients, tried, name, Score(found.dev, test, found.dev_unguarded, test_unguarded))
