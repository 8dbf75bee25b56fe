"""A built-in task's search that began in format 1 or 2 goes on only if new trials are measured as its own were."""

import math
from collections.abc import Callable

from tuner.errors import InputError, TunerError
from tuner.record.comparable import refusal_of_changes
from tuner.record.folder import RunFolder
from tuner.runtime.driver import resources
from tuner.runtime.driver.scoring import WorkerError
from tuner.search.final_steps import Saved
from tuner.search.ranking import best_checkpoint, by_value
from tuner.space.spec import Spec
from tuner.training import tasks

_SAME_LOSS = 1e-3  # a GPU's sums differ by less from run to run


def as_it_began(spec: Spec, task: str) -> Spec:
    """Return the spec with the defaults that its first trials had. Ray must be running."""
    config = spec.config | tasks.as_before_format_3(task, spec.config)
    if config.get("precision") == "auto" and "GPU" not in resources.bundle(spec.resources, resources.node_resources()):
        config["precision"] = "fp32"
    return spec.model_copy(update={"config": config})


def check_data_is_read_alike(
    run: RunFolder, is_stored: Callable[[str], bool], loss_now: Callable[[Saved], float]
) -> None:
    """Validate a stored checkpoint again, and raise if its loss has moved. Some chats and tables are read anew."""
    if any(trial.format >= 3 for trial in run.record.by_id.values()):  # it has gone on before
        return
    checkpoints = (best_checkpoint(run.spec, trial) for trial in by_value(run.record.trials))
    saved = next((saved for saved in checkpoints if saved and is_stored(saved.name)), None)
    if saved is None:
        return
    then = saved.report["loss"]
    try:
        now = loss_now(Saved(saved.run.params, saved.name))
    except WorkerError as cause:
        raise TunerError(
            f"{saved.run.label.capitalize()} could not be validated again ({cause}), so it is not known whether this "
            "release reads the data as the search's own did. To go on all the same, add --accept-changes."
        ) from None
    if not math.isclose(then, now, rel_tol=_SAME_LOSS, abs_tol=_SAME_LOSS):
        change = (
            f"how this release reads the data: {saved.run.label} had a dev loss of {then:.4g}, and now has {now:.4g}"
        )
        raise InputError(refusal_of_changes(run.path, [change]))
