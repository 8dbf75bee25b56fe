"""`sampler: random` draws each parameter evenly (Bergstra and Bengio, "Random Search", 2012)."""

import optuna

from tuner.record.trial import Trial
from tuner.search.samplers.from_optuna import OptunaSampler


class RandomSampler(OptunaSampler):
    def _optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.RandomSampler(seed=seed)

    def _enter(self, trial: Trial) -> None:
        """Do nothing. This sampler learns nothing from a trial, so the study need not hold any."""
