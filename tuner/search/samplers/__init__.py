"""A sampler suggests the config to try next. Each module holds one, behind the interface in `base`."""

from collections.abc import Sequence

from tuner.record.trial import Trial
from tuner.search.forecast.forecaster import Forecaster
from tuner.search.samplers.auto import AutoSampler
from tuner.search.samplers.base import Sampler
from tuner.search.samplers.from_optuna import GpSampler, GridSampler, RandomSampler, TpeSampler
from tuner.space.spec import Spec

SAMPLERS: dict[str, type[Sampler]] = {
    "auto": AutoSampler,
    "tpe": TpeSampler,
    "gp": GpSampler,
    "random": RandomSampler,
    "grid": GridSampler,
}


def create_sampler(spec: Spec, forecaster: Forecaster, warm_start: Sequence[Trial] = ()) -> Sampler:
    """Return the sampler that `search.sampler` names, once it has learnt of the forecaster's trials."""
    sampler = SAMPLERS[spec.search.sampler](spec, forecaster, Forecaster(spec, warm_start))
    for trial in forecaster.rungs.trials:
        sampler.add(trial)
    return sampler
