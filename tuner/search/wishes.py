"""The configs that people want tried, and that have not started yet."""

import contextlib
import json
from typing import Any, NamedTuple

from tuner.errors import SettingError
from tuner.record.events import Added
from tuner.record.record import Record
from tuner.space import chosen
from tuner.space.spec import Spec


class Wish(NamedTuple):
    id: str
    params: dict[str, Any]
    """The sampler fills in what is missing."""


def added(record: Record) -> list[Wish]:
    """With `tuner add` or on the live page, oldest first."""
    wishes = [Wish(event.request, event.params) for _, event in record.steering if isinstance(event, Added)]
    return _not_started(record, wishes)


def enqueued(spec: Spec, record: Record) -> list[Wish]:
    """An entry is known by what it says, so the list may be edited between runs."""
    wishes = []
    for entry in spec.search.enqueue:
        with contextlib.suppress(SettingError):  # `tuner set` has since taken its choice away
            wishes.append(Wish(f"enqueue {json.dumps(entry, sort_keys=True)}", chosen.enqueued(spec, entry)))
    return _not_started(record, wishes)


def _not_started(record: Record, wishes: list[Wish]) -> list[Wish]:
    started = {trial.chosen for trial in record.trials} if wishes else set()
    return [wish for wish in wishes if wish.id not in started]
