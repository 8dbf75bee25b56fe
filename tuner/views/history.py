"""List who did what to a search."""

import datetime

from tuner.record.record import Record
from tuner.steering.wording import describe
from tuner.views.text import printable


def history(record: Record) -> list[dict[str, str]]:
    """Return the actions taken on the search, oldest first, in this machine's local time."""
    return [
        {
            "when": f"{datetime.datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}",
            "who": printable(event.by or ""),
            "what": printable(describe(event)),
        }
        for time, event in record.steering
    ]
