"""The command that would settle what a search has left open."""

import json
from pathlib import Path

from tuner.record.folder import RunFolder
from tuner.result import Result
from tuner.search.left_out import unconfirmed_leader

_USUAL_SEEDS = 10
_MOST_WORTH_SEEDS = 30


def words_to_find_out(run: RunFolder, result: Result) -> list[object] | None:
    """After `tuner`. None if nothing is open, or if the search came from no file."""
    seeds = _seeds_to_find_out(run, result)
    if seeds is None or run.given_as.file is None:
        return None
    overrides = {key: value for key, value in run.given_as.overrides.items() if key != "confirm.max_seeds"}
    overrides["confirm.max_seeds"] = seeds
    words: list[object] = ["run", _from_here(run.origin / run.given_as.file), "--out", run.path]
    for key, value in overrides.items():
        words += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return words


def _seeds_to_find_out(run: RunFolder, result: Result) -> int | None:
    found = result.confirmation
    if result.best is None or not all(trial.has_ended for trial in run.record.by_id.values()):
        return None
    winner = run.record.trials[result.best.trial]
    if found is None:
        return _USUAL_SEEDS if run.spec.confirm is None and not winner.is_baseline else None
    most_so_far = max(round_.max_seeds for round_ in run.record.rounds(run.spec.confirm))
    if run.spec.confirm is None and unconfirmed_leader(run.spec, run.record, winner):
        return max(most_so_far, _USUAL_SEEDS)
    is_promising = found.verdict == "unclear" and (found.gain or 0) > 0
    if not is_promising or found.seeds_needed is None or found.seeds_needed > _MOST_WORTH_SEEDS:
        return None
    seeds = max(found.seeds_needed, _USUAL_SEEDS)
    return seeds if seeds > max(most_so_far, run.spec.confirm.most_seeds if run.spec.confirm else 0) else None


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
