"""The peers, each as the runs that it asks for. All but the person may use a sixteenth or a quarter of the data."""

import itertools
import math
from types import SimpleNamespace

import optuna

from benchmarks.price.ours import range_of

RUNGS = (1, 4, 16)  # in sixteenths. A run on more data starts anew


def by_hand(case, seed):
    """Triple the rate while that helps. If the first try does not, go down instead. Then try between the best two."""
    best = case.rate
    scores = {best: (yield best, 16)}
    for factor in (3, 1 / 3):
        while best * factor not in scores and (factor == 3 or best <= case.rate):
            rate = best * factor
            scores[rate] = yield rate, 16
            if scores[rate] >= scores[best]:
                break
            best = rate
    first, second, *_ = sorted(scores, key=scores.get)
    yield math.sqrt(first * second), 16


def tpe_with_hyperband(case, seed):
    ends = range_of(case)
    sampler = optuna.samplers.TPESampler(seed=seed)
    pruner = optuna.pruners.HyperbandPruner(RUNGS[0], RUNGS[-1], reduction_factor=4)
    study = optuna.create_study(study_name=f"seed {seed}", sampler=sampler, pruner=pruner)
    study.enqueue_trial({"rate": case.rate})
    while True:
        trial = study.ask()
        rate = trial.suggest_float("rate", ends["low"], ends["high"], log=True)
        for rung in RUNGS:
            trial.report(score := (yield rate, rung), rung)
            if rung < RUNGS[-1] and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)


def stock_ray(case, seed):
    """OptunaSearch and ASHAScheduler, called as Tune's controller calls them."""
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    ends, goal = range_of(case), {"metric": "score", "mode": "min"}
    space = OptunaSearch.convert_search_space({"rate": tune.loguniform(ends["low"], ends["high"])})
    searcher = OptunaSearch(space, seed=seed, points_to_evaluate=[{"rate": case.rate}], **goal)
    scheduler = ASHAScheduler(max_t=RUNGS[-1], grace_period=RUNGS[0], reduction_factor=4, **goal)
    for number in itertools.count():
        trial = SimpleNamespace(trial_id=str(number))
        scheduler.on_trial_add(None, trial)
        rate = searcher.suggest(trial.trial_id)["rate"]
        for rung in RUNGS:
            result = {"score": (yield rate, rung), "training_iteration": rung}
            if scheduler.on_trial_result(None, trial, result) != "CONTINUE":
                break
        scheduler.on_trial_complete(None, trial, result)
        searcher.on_trial_complete(trial.trial_id, result)


def priorband(case, seed):
    """NePS's PriorBand, with the user's rate as its prior."""
    import neps
    import torch

    torch.manual_seed(seed)
    ends = range_of(case)
    rate = neps.HPOFloat(ends["low"], ends["high"], log=True, prior=case.rate, prior_confidence="low")
    space = neps.SearchSpace({"rate": rate, "rung": neps.HPOInteger(RUNGS[0], RUNGS[-1], is_fidelity=True)})
    optimizer = neps.AskAndTell(neps.algorithms.priorband(space, eta=4))
    while True:
        trial = optimizer.ask()
        optimizer.tell(trial, (yield trial.config["rate"], trial.config["rung"]))


PEERS = {"by hand": by_hand, "Optuna": tpe_with_hyperband, "stock Ray": stock_ray, "PriorBand": priorband}


def shares_by_budget(case, peer, seed, budgets):
    """Return the share of the gain for each budget, with and without a last training kept for the most promising rate.

    The baseline's whole run is paid for first. A peer that asks for it again gets it for nothing.
    """
    task = case.task
    spent, runs = 1.0, [(1.0, case.rate, 16, task.value(case.rate, case.seed))]
    asks = peer(case, seed)
    score = None
    while spent < max(budgets) and (asked := _next(asks, score)):
        rate, rung = asked
        name = task.metric if rung == 16 else "loss"
        score = min(report[name] for report in task.curves(rate, rung / 16, case.seed))
        spent += 0 if asked == (case.rate, 16) else rung / 16
        runs.append((spent, rate, rung, score))
    return [[case.share_of_the_gain(_handed_back(case, runs, budget, keeps)) for budget in budgets] for keeps in (0, 1)]


def _next(asks, score):
    try:
        return asks.send(score)
    except StopIteration:
        return None


def _handed_back(case, runs, budget, keeps_one):
    made = [(rate, rung, score) for spent, rate, rung, score in runs if spent <= max(1, budget - keeps_one) + 1e-9]
    whole = {rate: score for rate, rung, score in made if rung == 16}
    small = [(rung, score, rate) for rate, rung, score in made if rung < 16 and rate not in whole]
    if keeps_one and budget >= 2 and small:
        _, _, rate = min(small, key=lambda run: (-run[0], run[1]))
        whole[rate] = case.task.value(rate, case.seed)
    return min(whole, key=whole.get)
