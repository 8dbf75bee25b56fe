"""Choose the plots that a page has, and their order."""

from tuner.rates import sets_the_rate
from tuner.record.folder import RunFolder
from tuner.record.trial import Trial
from tuner.views.leaderboard import never_varied
from tuner.views.plots import by_config, over_time
from tuner.views.plots.by_rate import loss_by_rate
from tuner.views.plots.curves import Curve, curve_figures
from tuner.views.plots.style import Figure


def of_progress(run: RunFolder, winner: Trial | None, front: list[int] | None, curves: list[Curve]) -> list[Figure]:
    """Return the plots of the live page. The report opens with them too."""
    by_rate = loss_by_rate(run, winner)
    figures = [by_rate] if by_rate else []
    if not any(trial.value is not None for trial in run.record.trials):
        return figures
    if not (by_rate and by_rate["of_the_metric"]):
        figures.append(by_config.by_parameter(run, winner, _main_key(run)))
    figures += [over_time.best_so_far(run), *curve_figures(run, winner, curves)]
    if front is not None:
        figures.append(by_config.tradeoff(run, winner, front))
    return [figure for figure in figures if figure["data"]]


def of_findings(run: RunFolder, winner: Trial | None, shares: dict[str, float]) -> list[Figure]:
    fixed = never_varied(run)
    figures = [over_time.schedules(run, winner), by_config.importance(shares, fixed)]
    for key in run.spec.space:
        if key not in (_main_key(run), *fixed):
            figures.append(by_config.by_parameter(run, winner, key))
    return [figure for figure in figures if figure["data"]]


def _main_key(run: RunFolder) -> str:
    return next(filter(sets_the_rate, run.spec.space), next(iter(run.spec.space)))
