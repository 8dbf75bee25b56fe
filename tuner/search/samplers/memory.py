"""Tell which configs would run out of memory, from the trials that did."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.record.trial import Trial
from tuner.space.keys import is_a_size, memory_keys
from tuner.space.params import is_number
from tuner.space.spec import Spec

_SUSPECT_FOR = 5  # trials. A crash may have had another cause, so it is not held against a size for good


class MemoryLimits:
    def __init__(self, spec: Spec, trials: Sequence[Trial]) -> None:
        self._keys = memory_keys(spec.space)
        self._too_large = []
        for trial in filter(lambda trial: trial.may_lack_memory, trials):
            values = spec.values_of(trial.params)
            is_forgiven = trial.cause == "crashed" and trial not in trials[-_SUSPECT_FOR:]
            has_fitted = (self._takes_as_much(spec.values_of(one.params), values) for one in trials if one.is_finished)
            if self._keys and not is_forgiven and not any(has_fitted):
                self._too_large.append(values)

    def allow(self, params: Mapping[str, Any]) -> bool:
        return not any(self._takes_as_much(params, values) for values in self._too_large)

    def _takes_as_much(self, first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
        for key in self._keys:
            mine, theirs = first.get(key), second.get(key)
            is_larger = is_a_size(key) and is_number(mine) and is_number(theirs) and mine > theirs
            if mine != theirs and not is_larger:
                return False
        return True
