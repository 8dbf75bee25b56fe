"""A built-in task's search that began in format 1 or 2 goes on only if new trials are measured as its own were."""

from collections.abc import Callable, Container

from tuner.errors import InputError, TunerError
from tuner.outcome.final_steps import Saved
from tuner.record.folder import RunFolder
from tuner.runtime.driver import resources
from tuner.runtime.driver.scoring import WorkerError
from tuner.search.ranking import best_checkpoint, by_value
from tuner.space.spec import Spec
from tuner.training import format_2


def as_it_began(spec: Spec, task: str) -> Spec:
    """Return the spec with the defaults that its first trials had. Ray must be running."""
    config = spec.config | format_2.earlier_defaults(task, spec.config)
    if config.get("precision") == "auto" and "GPU" not in resources.bundle(spec.resources, resources.node_resources()):
        config["precision"] = "fp32"
    return spec.model_copy(update={"config": config})


def check_data_is_read_alike(
    run: RunFolder, stored: Container[str], loss_and_length: Callable[[Saved], tuple[float, int]]
) -> None:
    """Validate the best of the `stored` checkpoints again, and raise if that shows another reading of the data."""
    trials = [*by_value(run.record.trials), *run.record.trials]  # all of them may be paused or cut off
    checkpoints = (best_checkpoint(run.spec, trial) for trial in trials)
    saved = next((saved for saved in checkpoints if saved and saved.name in stored), None)
    if saved is None:
        return
    try:
        now = loss_and_length(Saved(saved.run.params, saved.name))
    except WorkerError as cause:
        raise TunerError(
            f"{saved.run.label.capitalize()} could not be validated again ({cause}), so it is not known whether this "
            "release reads the data as the search's own did. To go on all the same, add --accept-changes."
        ) from None
    if sign := format_2.describe_other_reading(saved.report, *now):
        raise InputError(format_2.refusal(run.path, f"{saved.run.label} {sign}"))
