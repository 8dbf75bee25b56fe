"""Read the entries of `search.past_runs`, and find what speaks against each before anything runs."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.curves import find_key, perplexity, plain_name
from tuner.errors import InputError, SettingError, suggest
from tuner.rates import sets_the_rate
from tuner.record.events import Metrics
from tuner.record.past_run import PastRun, Traces
from tuner.space import dotted
from tuner.space.params import identity, is_number
from tuner.space.spec import Spec, StatedRun
from tuner.trainers.inspect.infer import infer
from tuner.trainers.inspect.logs import read_log
from tuner.trainers.inspect.past_run import Log
from tuner.trainers.inspect.saved_arguments import saved_arguments
from tuner.trainers.registry import BASE_TRAINER

_WEIGHTS = ("*model*.safetensors", "*model*.bin")
_SAME_RATE = 0.01  # as a share. A rate that is read from a log is rounded


def read_past_runs(spec: Spec, folder: Path) -> list[PastRun]:
    """Read each entry. Its paths start at `folder`, which holds the space file."""
    runs = []
    for index, entry in enumerate(spec.search.past_runs):
        try:
            run = _logged(spec, entry, folder) if isinstance(entry, str) else _stated(spec, entry)
        except InputError as error:
            problem = error.problem if isinstance(error, SettingError) else str(error)
            raise SettingError(("search", "past_runs", index), problem) from None
        unknown = [name for name in spec.side_metrics if not any(find_key(name, report) for report in run.reports)]
        if unknown and not run.doubt:
            run = replace(run, doubt=f"its {unknown[0]} is not known")
        runs.append(run)
    return runs


def _stated(spec: Spec, entry: StatedRun) -> PastRun:
    given = dotted.flatten(entry.params) | {key: entry.params[key] for key in spec.space if key in entry.params}
    doubt = ""
    for key, value in given.items():
        fixed = dotted.get(spec.config, key)
        if key in spec.space:
            if spec.space[key].choices is None and not is_number(value):
                raise InputError(f"its {key} must be a number, but is {value!r:.60}.")
        elif fixed is dotted.MISSING:
            known = [*spec.space, *dotted.flatten(spec.config)]
            raise InputError(f"its {key} is neither searched nor in `config`. {suggest(key, known)}")
        elif identity(value) != identity(fixed):
            doubt = f"its {key} was {value}, and `config` has {fixed}"
    params = spec.values_of({key: value for key, value in given.items() if key in spec.space})
    if missing := spec.conditions.missing(params):
        raise InputError(f"neither its `params` nor `config` has the searched {missing[0]}.")
    name = ", ".join([*(f"{key}={value}" for key, value in given.items()), f"{spec.metric} {entry.value:g}"])
    return PastRun(f"({name})", params, [{spec.metric: entry.value}], doubt)


def _logged(spec: Spec, name: str, folder: Path) -> PastRun:
    log = read_log(folder / Path(name).expanduser())
    model = _last_model(log)
    arguments = saved_arguments(model or log.path.parent)
    schedule = infer(log.rates, log.planned_steps)
    rate = arguments.get("learning_rate") or (None if schedule.is_guess else schedule.learning_rate)
    params = _params(spec, arguments, rate)
    reports = _reports(spec, log)
    if rate is None:
        return PastRun(name, {}, [], "its learning rate cannot be told from its log")
    doubt = _doubt(spec, log, params, arguments)
    if not (reports or model):
        doubt = f"it has no {spec.metric}, and no model to score"
    last_with_an_epoch = max(log.epochs, default=0)
    traces = Traces(
        updates=log.planned_steps or log.last_step,
        passes=log.epochs.get(log.last_step) if last_with_an_epoch == log.last_step else None,
        dev_rows=log.dev_rows,
        warmup=None if arguments or schedule.is_guess else schedule.warmup_steps,
        arguments=arguments,
        model=str(model.absolute()) if model else None,
    )
    return PastRun(name, params, reports, doubt, traces)


def _last_model(log: Log) -> Path | None:
    places = (log.path.parent / f"checkpoint-{log.last_step}", log.path.parent)
    return next((place for place in places if any(any(place.glob(pattern)) for pattern in _WEIGHTS)), None)


def _params(spec: Spec, arguments: dict[str, Any], rate: float | None) -> dict[str, Any]:
    """Return the run's searched values. One that its files do not show is `config`'s, and its check compares it."""
    params = spec.values_of({})
    for key in spec.space:
        name, own = key.rpartition(".")[2].replace("-", "_"), params.get(key)
        if sets_the_rate(key) and rate:
            tolerance = 1e-9 if arguments else _SAME_RATE
            params[key] = own if is_number(own) and math.isclose(own, rate, rel_tol=tolerance) else rate
        elif arguments.get(name) is not None:
            params[key] = arguments[name]
        elif name in arguments and is_number(own) and name != "warmup_ratio":  # which is a warmup_steps from version 5
            params[key] = type(own)(0)
    return spec.conditions.active(params)


def _reports(spec: Spec, log: Log) -> list[Metrics]:
    reports = []
    for step, scores in sorted(log.evaluations.items()):
        report: Metrics = {log.spellings.get(name, name): value for name, value in scores.items()}
        if plain_name(spec.metric) == "perplexity" and "eval_loss" in report:
            report.setdefault("eval_perplexity", perplexity(report["eval_loss"]))
        if step and (key := find_key(spec.metric, report)):
            position = {"step": step, "total_steps": log.planned_steps or log.last_step}
            reports.append(report | {spec.metric: report[key]} | position)
    return reports


def _doubt(spec: Spec, log: Log, params: dict[str, Any], arguments: dict[str, Any]) -> str:
    if not (spec.command and log.trainer == BASE_TRAINER.title):
        return "only a program on the Hugging Face Trainer can show that it is the same training"
    if log.is_cut_short:
        return f"it ended after {log.last_step:,} of its {log.planned_steps:,} updates"
    if missing := spec.conditions.missing(params):
        return f"its {missing[0]} is not known"
    config = spec.trial_config(params)
    if is_number(steps := config.get("max_steps")) and 0 < steps != log.last_step:
        return f"it made {log.last_step:,} updates, and `config` has max_steps {steps:,}"
    batch = config.get("per_device_train_batch_size")
    if is_number(batch) and log.batch_size and log.batch_size % batch:
        return f"its batch was {log.batch_size}, and `config` has per_device_train_batch_size {batch}"
    for key, was in arguments.items():
        if is_number(was) and is_number(config.get(key)) and not math.isclose(was, config[key]):
            return f"its {key} was {was:g}, and `config` has {config[key]:g}"
    return ""
