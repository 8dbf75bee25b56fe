"""Work out what the user should do next, with the commands that do it."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tuner.outcome.certainty import finding_out
from tuner.outcome.final_steps import to_average, to_score
from tuner.outcome.standings import Standings
from tuner.parts import command_to_merge
from tuner.published import BEST_CHECKPOINT
from tuner.record.comparable import is_a_repair
from tuner.record.folder import BEST_CONFIG, CHECKPOINTS, RunFolder
from tuner.record.trial import Trial
from tuner.result import Result
from tuner.search.length import LONGER, has_hardly_learnt, is_too_short, length_key
from tuner.space import dotted
from tuner.views.status import Status
from tuner.views.text import Command

_SOUP_SEEDS = 2
_ARGUMENTS = ("trainings", "trials")  # of `tuner.run`


class Step(NamedTuple):
    text: str
    commands: tuple[Command, ...] = ()


def next_steps(run: RunFolder, status: Status) -> Iterator[Step]:
    """Yield the one step that follows from the answer, and then what else the user might do."""
    result = status.result
    if status.is_live:
        return
    if status.phase == "interrupted" or result.best is None:
        trials = run.record.trials
        have_all_ended = bool(trials) and all(trial.has_ended for trial in trials)
        if result.best or not have_all_ended:
            yield _run_again(run, "To go on with the search")
        elif _can_go_on_once_mended(run):
            yield _run_again(run, "Once the cause is mended, to go on")
        return
    if status.waiting:
        yield _run_again(run, "To carry out the waiting requests")
    if _lacks_final_steps(run):
        yield _run_again(run, "The final scores or the soup have yet to be made. To make them")
    if merge := command_to_merge(run.path / BEST_CHECKPOINT):
        yield Step(f"To make a model of the shards in {BEST_CHECKPOINT}/", (Command(merge, is_tuners=False),))
    winner = run.record.trials[result.best.trial]
    yield from _to_train_longer(run, winner)
    yield from _to_find_out(run)
    if not winner.is_baseline:
        yield from _to_use_the_config(run)
    elif run.spec.task:
        yield Step("To train your config again, as on more data", (Command(["train", run.path / BEST_CONFIG]),))
    else:
        yield Step(f"Go on training as you do. {BEST_CONFIG} is your own config")
    yield from _to_add_seeds_to_the_soup(run, result)
    if run.record.finished_early and status.seconds_left is None:
        yield _run_again(run, "It finished early. To spend the rest of the budget")


def _can_go_on_once_mended(run: RunFolder) -> bool:
    trials = run.record.trials
    needs_a_new_folder = any(trial.cause == "cut short" for trial in trials) and not is_a_repair(run.record)
    return any(trial.state == "failed" for trial in trials) and not needs_a_new_folder


def _lacks_final_steps(run: RunFolder) -> bool:
    def is_stored(name: str) -> bool:
        return bool(run.spec.search.storage) or (run.path / CHECKPOINTS / name).exists()

    return bool(to_score(run, is_stored) or to_average(run, is_stored))


def _to_use_the_config(run: RunFolder) -> Iterator[Step]:
    export: list[str | Path] = ["export", run.path]
    if run.spec.task:
        yield Step("To train this config again, as on more data", (Command(["train", run.path / BEST_CONFIG]),))
        yield Step("To take it to the Hugging Face Trainer", (Command([*export, "--to", "hf"]),))
    elif run.spec.script:
        own = run.origin / run.spec.script
        tuned = own.with_stem(f"{own.stem}_tuned")  # beside it, so that it finds the modules that it imports
        yield Step(f"To get a copy of {own.name} with the new values", (Command([*export, "--into", own], tuned),))
    elif run.spec.hydra:
        yield Step("To print the new values as Hydra overrides", (Command([*export, "--to", "hydra"]),))
    elif name := run.given_as.config_file:
        own = run.origin / name
        tuned = run.path / f"{own.stem}.tuned{own.suffix}"
        yield Step(f"To get a copy of {own.name} with the new values", (Command([*export, "--into", own], tuned),))
    else:
        yield Step("To print the config for your own training", (Command([*export, "--to", "yaml"]),))


def _to_train_longer(run: RunFolder, winner: Trial) -> Iterator[Step]:
    """Yield a new search of a longer training, which has the winner as its baseline."""
    spec = run.spec
    key = length_key(spec, winner)
    if key is None or not is_too_short(spec, winner):
        return
    length = dotted.get(spec.trial_config(winner.params), key, spec.max_epochs)
    changes: dict[str, object] = {}
    if not winner.is_baseline:
        changes = {f"config.{name}": value for name, value in winner.params.items()}
    if not spec.only_in_trials:  # which would keep the number of evaluations
        changes["max_epochs"] = spec.max_epochs * LONGER
    if key != "max_epochs" or key in spec.config:
        changes[f"config.{key}"] = length * LONGER
    if spec.patience and has_hardly_learnt(spec, winner):  # a score that has yet to move would end it early
        changes["patience"] = 0
    if spec.search.past_runs:
        changes["search.past_runs"] = []
    yield _run_again(run, f"To try {LONGER} times as long", changes, run.path.with_name(f"{run.path.name}-longer"))


def _to_add_seeds_to_the_soup(run: RunFolder, result: Result) -> Iterator[Step]:
    """Yield the run that trains the winner on more seeds, where a clear gain has needed none."""
    found = result.confirmation
    if not (run.spec.soup and found and found.verdict == "better") or found.runs:
        return
    price = math.ceil(_SOUP_SEEDS * (1 + run.record.trials[found.winner or 0].share))
    changes: dict[str, object] = {
        "confirm.top": 1,
        "confirm.seeds": _SOUP_SEEDS,
        "search.trials": len(run.record.trials),
        "search.trainings": math.ceil(result.trainings.total) + price,
    }
    text = f"A soup of several seeds often gains more. For {_SOUP_SEEDS} more of each config, at {price} trainings"
    yield _run_again(run, text, changes)


def _run_again(run: RunFolder, text: str, changes: dict[str, object] | None = None, out: Path | None = None) -> Step:
    changes = changes or {}
    of_this_search = ("search.trials", "search.trainings") if out else ()  # which may have been set to confirm it
    overrides = {key: value for key, value in run.given_as.overrides.items() if key not in (*changes, *of_this_search)}
    overrides |= changes
    if run.given_as.file is None:
        arguments = f", with {_python_arguments(changes, overrides, out)}" if changes else ""
        return Step(f"{text}, call `tuner.run` again{arguments}")
    words: list[str | Path] = ["run", run.origin / run.given_as.file, "--out", out or run.path]
    if run.given_as.address:
        words += ["--address", run.given_as.address]
    for key, value in overrides.items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    # A flag that repeats the last run's value is no edit, so it would not undo a `tuner set`.
    trials = changes.get("search.trials")
    if trials and trials == run.given.search.trials != run.spec.search.trials:
        return Step(text, (Command(["set", run.path, f"search.trials={trials}"]), Command(words)))
    return Step(text, (Command(words),))


def _python_arguments(changes: dict[str, object], overrides: dict[str, object], out: Path | None) -> str:
    """List the arguments of `tuner.run`. Its own go before `overrides`, so a change to one must be named as that."""
    overrides = dict(overrides)
    arguments = []
    for name in _ARGUMENTS:
        if f"search.{name}" in changes:
            value = overrides.pop(f"search.{name}")
            arguments.append(f"{name}={value}")
    if out:
        arguments.append(f"out={str(out)!r}")
    if overrides:
        arguments.append(f"overrides={overrides}")
    return " and ".join(arguments)


def _to_find_out(run: RunFolder) -> Iterator[Step]:
    if offer := finding_out(Standings(run.spec, run.record)):
        yield _run_again(run, "To find out", offer.settings)
