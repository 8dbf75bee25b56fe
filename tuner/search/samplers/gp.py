"""`sampler: gp` is Optuna's Bayesian optimisation with a Gaussian process (Snoek, Larochelle and Adams, 2012)."""

import optuna

from tuner.search.samplers.from_optuna import OptunaSampler


class GpSampler(OptunaSampler):
    _learns_from_pruned_trials = False

    def _optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        # It models only the parameters that every trial has.
        is_conditional = bool(self._spec.conditions.parents)
        for_the_rest = optuna.samplers.TPESampler(seed=seed, multivariate=False) if is_conditional else None
        return optuna.samplers.GPSampler(seed=seed, independent_sampler=for_the_rest, warn_independent_sampling=False)
