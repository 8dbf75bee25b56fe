"""The final scores are worked out where trials run: the driver may have neither the data nor a GPU."""

from typing import Any, NamedTuple

from tuner.record.events import Scored
from tuner.runtime.job import Job
from tuner.runtime.worker.process import WorkerProcess


class Saved(NamedTuple):
    params: dict[str, Any]
    checkpoint: str


def score(job: Job, best: Saved, baseline: Saved | None, earlier: list[Scored]) -> Scored:
    """Score the winner and the baseline. Earlier test scores are reused, so that no model is tested twice."""
    process = WorkerProcess(job)

    from tuner.training.final_scores import Model, score_all

    tests = {event.best_checkpoint: event.scores.best.test for event in earlier}
    for event in earlier:
        if event.baseline_checkpoint and event.scores.baseline:
            tests[event.baseline_checkpoint] = event.scores.baseline.test

    def model_of(saved: Saved) -> Model:
        folder = process.scratch / saved.checkpoint
        job.store.get(saved.checkpoint, folder, link=True)
        return Model(job.spec.trial_config(saved.params), folder, tests.get(saved.checkpoint))

    with process.trial("scores", job.spec.search.seed):
        best_model = model_of(best)
        baseline_model = None
        if baseline:
            baseline_model = best_model if baseline == best else model_of(baseline)
        found = score_all(best_model, baseline_model, earlier[-1].scores.untuned if earlier else None)
    return Scored(best.checkpoint, baseline.checkpoint if baseline else None, *found)
