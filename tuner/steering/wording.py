"""What a granted request did, in words."""

from typing import assert_never

from tuner.record.events import Added, Changed, Ended, Finishing
from tuner.record.folder import RunFolder
from tuner.search.budget import most_trials
from tuner.space.params import listed


def deed(event: Added | Changed | Finishing | Ended) -> str:
    match event:
        case Added():
            values = " ".join(f"{key}={listed([value])}" for key, value in event.params.items())
            return f"Added {values or 'a trial'}."
        case Changed():
            return f"Now {event.changes.describe()}." if event.changes else "That is how it is already."
        case Finishing():
            return "The search finishes: nothing new starts, and running trials end in their own time."
        case Ended():
            return f"Stopped {event.trial.label}."
        case _:
            assert_never(event)


def with_caveats(run: RunFolder, event: Added | Changed) -> str:
    """The deed, and what its owner may not expect. The event is in the record."""
    spec = run.spec
    sentences = [deed(event)]
    if isinstance(event, Added):
        outside = [key for key, value in event.params.items() if not spec.space[key].holds(value)]
        sentences += [f"Its {key} lies outside the range." for key in outside]
    elif event.changes.space and len(run.record.trials) >= most_trials(spec, run.record):
        sentences.append("No trial is left to try it: raise search.trials too.")
    if run.record.is_finishing:
        sentences.append("The search is finishing, so this waits for the next `tuner run`.")
    return " ".join(sentences)
