"""Find the entries of `search.enqueue` that have yet to run. Each is known by its content, not its place."""

import contextlib
import json

from tuner.errors import SettingError
from tuner.record.events import Added
from tuner.record.record import Record
from tuner.space import chosen
from tuner.space.spec import Spec


def next_enqueued(spec: Spec, record: Record) -> Added | None:
    for entry in spec.search.enqueue:
        with contextlib.suppress(SettingError):  # `tuner set` has since taken its choice away
            name = f"enqueue {json.dumps(entry, sort_keys=True)}"
            config = Added(chosen.enqueued(spec, entry), "search.enqueue", name)
            if any(trial.chosen == name for trial in record.trials):
                continue
            tried = (spec.key_of(trial.params) for trial in record.trials)
            if spec.conditions.missing(config.params) or spec.key_of(config.params) not in tried:
                return config
    return None
