"""Pending configs are those that people want tried, and that have not started yet."""

import contextlib
import json
from typing import Any, NamedTuple

from tuner.errors import SettingError
from tuner.record.events import Added
from tuner.record.record import Record
from tuner.space import chosen
from tuner.space.spec import Spec


class PendingConfig(NamedTuple):
    id: str
    """Its trial will have this as `chosen`."""
    params: dict[str, Any]
    """The sampler fills in what is missing."""


def added(record: Record) -> list[PendingConfig]:
    """Return the pending configs from `tuner add` and the live page, oldest first."""
    configs = [PendingConfig(event.request, event.params) for _, event in record.steering if isinstance(event, Added)]
    return _not_started(record, configs)


def enqueued(spec: Spec, record: Record) -> list[PendingConfig]:
    """Return the pending entries of `search.enqueue`. Each is known by its content, so the list may be edited."""
    configs = []
    for entry in spec.search.enqueue:
        with contextlib.suppress(SettingError):  # `tuner set` has since taken its choice away
            name = f"enqueue {json.dumps(entry, sort_keys=True)}"
            configs.append(PendingConfig(name, chosen.enqueued(spec, entry)))
    return _not_started(record, configs)


def _not_started(record: Record, configs: list[PendingConfig]) -> list[PendingConfig]:
    started = {trial.chosen for trial in record.trials} if configs else set()
    return [config for config in configs if config.id not in started]
