"""`sampler: tpe` is Optuna's tree-structured Parzen estimator (Bergstra, Bardenet, Bengio and Kégl, 2011)."""

import optuna

from tuner.search.samplers.from_optuna import OptunaSampler


class TpeSampler(OptunaSampler):
    def _optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.TPESampler(seed=seed, constant_liar=True, group=bool(self._spec.conditions.parents))
