"""A pruner stops the trials that are not worth finishing. Each module holds one, behind the interface in `base`."""

from tuner.search.forecast.forecaster import Forecaster
from tuner.search.pruners.asha import AshaPruner
from tuner.search.pruners.base import Pruner
from tuner.search.pruners.forecast import ForecastPruner
from tuner.space.spec import Spec


def create_pruner(spec: Spec, forecaster: Forecaster) -> Pruner:
    """Return the pruner that compares trials with each other."""
    if spec.asha is None:
        return Pruner()
    return (ForecastPruner if spec.warmup_aware else AshaPruner)(spec, spec.asha, forecaster)
