"""Say what the sampler learns from earlier searches."""

from collections.abc import Iterator, Sequence

from tuner.record.warm_start import EarlierSearch
from tuner.search.ranking import ranked
from tuner.space.spec import Spec
from tuner.views.text import count, settings, show


def what_is_learnt(spec: Spec, searches: Sequence[EarlierSearch]) -> Iterator[str]:
    """Yield a line for each search, and one for the best of all their trials."""
    for search in searches:
        yield _tally(search)
    folders = {trial: search.folder for search in searches for trial in search.counted}
    best = min(ranked(spec, list(folders)), key=lambda trial: not trial.is_finished, default=None)
    if best is None:
        return
    place = "" if spec.holds(best.params) else ", which lies outside this space"
    score = f"{spec.metric} {show(best.value)}"
    yield f"the best is trial {best.number} of {folders[best]}, with {score} at {settings(best.params)}{place}"


def _tally(search: EarlierSearch) -> str:
    total = len(search.counted) + search.left_out.total()
    line = f"learns from {len(search.counted):,} of the {count(total, 'trial')} in {search.folder}"
    reasons = "; ".join(f"{number:,} {reason}" for reason, number in search.left_out.most_common())
    return f"{line} (left out: {reasons})" if reasons else line
