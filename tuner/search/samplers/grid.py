"""`sampler: grid` tries every config of a finite space, in order."""

from tuner.search.samplers.base import Params
from tuner.search.samplers.random import RandomSampler


class GridSampler(RandomSampler):
    def _propose(self, fixed: Params) -> Params | None:
        """Return the next config of the grid, or complete at random one that a person has begun."""
        return super()._propose(fixed) if fixed else self._next_in_grid()
