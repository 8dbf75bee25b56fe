"""The record under restarts and faults, without Ray."""

import math
import random

import pytest

from tests.helpers.folders import begin
from tests.helpers.searches import feed
from tuner.outcome.summary import summarize
from tuner.record.folder import RunFolder
from tuner.search.search import MOST_PAUSED


@pytest.mark.parametrize("seed", range(25))
def test_any_interleaving_of_reports_faults_and_restarts_leaves_the_record_consistent(tmp_path, seed):
    draw, folder = random.Random(seed), tmp_path / "run"
    keys = {"patience": 2, "config": {"x": 0.5}, "confirm": {"top": 2, "seeds": 2}}
    keys["search"] = {"trials": 12, "keep_checkpoints": 2, "retries": 1}
    run, retention, search = begin(folder, **keys)
    feed(search, [9, 8, 7, 6])
    (saved := tmp_path / "saved").mkdir()
    ended, live = {}, []
    for step in range(5000):
        roll = draw.random()
        if roll < 0.04:
            with (folder / "events.jsonl").open("a") as file:
                file.write('{"event": "rep'[: draw.randrange(14)])
            before = repr(search.planner.forecaster.forecasts())
            run, retention, search = begin(folder, **keys)
            live = []
            assert repr(search.planner.forecaster.forecasts()) == before
        elif len(live) < 3 and (trial := search.next()):
            assert trial.epochs == 0 or trial.checkpoints[trial.epochs] in retention.store.names()
            live.append(trial)
        elif not live:
            break
        elif (trial := draw.choice(live)).epochs == 4:
            search.finish(trial)
        elif roll < 0.08:
            search.lose(trial, "killed")
        elif roll < 0.10:
            search.fail(trial, "ValueError")
        else:
            name = f"saved-{step}" if draw.random() < 0.6 else None
            if name:
                retention.store.put(saved, name)
            value = math.nan if roll < 0.12 else draw.random()
            search.report(trial, {"wer": value, "counted": trial.epochs + 1, "learning_rate": draw.random()}, name)
        live = [trial for trial in live if trial.state == "running"]
        for name, trial in run.record.by_id.items():
            facts = (trial.state, repr(trial.reports))
            assert ended.get(name, facts) == facts
            assert [report.get("counted", n) for n, report in enumerate(trial.reports, 1)] == list(
                range(1, trial.epochs + 1)
            )
            if trial.has_ended:
                ended[name] = facts
        paused = sum(trial.state == "paused" for trial in run.record.trials)
        assert paused <= MOST_PAUSED
        # The top and the baseline, stand-ins, and the live and paused ones.
        assert len(retention.store.names()) <= 3 + 2 + 2 * (3 + paused)
    result = summarize(run)
    assert repr(summarize(RunFolder.read(folder))) == repr(result)
    assert len({trial.params["x"] for trial in result.trials}) == 12
    assert set(ended) == set(run.record.by_id)
    assert result.trials[result.best.trial].state in ("completed", "converged")
