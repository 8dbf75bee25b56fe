"""Count the scripts that are tuned unchanged.

Each is run once by itself, and then goes through `tuner init --from`, `tuner run` and `tuner export --into`.
It is tuned if its folder's files are as they were, the search has an answer, no trial has failed, and the optimizer
was seen to step at the trials' rates. The export is counted apart.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

from benchmarks.scripts.inputs import make_inputs
from benchmarks.scripts.originals import ORIGINALS
from benchmarks.scripts.project import Miss
from benchmarks.scripts.steps import STEPS, Case

_HEADS = ("Its own rate", "`init --from`", "Trials at other rates", "`export --into`")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(ORIGINALS)} (default: all)")
    parser.add_argument("--trainings", default="3", help="each search's budget, or auto (default: %(default)s)")
    parser.add_argument("--until", choices=STEPS, default=STEPS[-1], help="the last step to take")
    parser.add_argument("--unsloth", metavar="PYTHON", help="a Python that has Unsloth, which two cases need")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave each case's files and logs in this folder")
    options = parser.parse_args()
    for name in options.cases:
        if name not in ORIGINALS:
            parser.error(f"there is no case {name}")
    options.cases = list(dict.fromkeys(options.cases or ORIGINALS))
    for name in options.cases:
        if options.keep and (options.keep / name).exists():
            parser.error(f"{options.keep / name} exists already")
    return options


def _try(name: str, scratch: Path, options: argparse.Namespace) -> tuple[list[str], str]:
    """Return the words on each step that the case has passed, and why it has passed no more."""
    needs_unsloth = name.startswith("unsloth")
    if needs_unsloth and not options.unsloth:
        return [], "Not run, as it needs --unsloth."
    case = Case(name, scratch, options.unsloth if needs_unsloth else None)
    passed = []
    try:
        for words in itertools.islice(case.take_steps(options.trainings), STEPS.index(options.until) + 1):
            passed.append(words)
    except Miss as miss:
        return passed, str(miss)
    return passed, ""


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    options = _parse()
    heads = _HEADS[: STEPS.index(options.until) + 1]
    passes = dict.fromkeys(STEPS, 0)
    misses = []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.keep or Path(temporary)).absolute()
        if not (scratch / "inputs").exists():
            make_inputs(scratch / "inputs")
        _print_row("Script", *heads, "Seconds")
        _print_row(*["---"] * (len(heads) + 2))
        for name in options.cases:
            began = time.monotonic()
            passed, why = _try(name, scratch, options)
            _print_row(name, *passed, *["no"] * (len(heads) - len(passed)), round(time.monotonic() - began))
            for step in STEPS[: len(passed)]:
                passes[step] += 1
            if why:
                misses.append(f"{name}: {why}")
    print("", *misses, sep="\n")
    totals = ("Run by themselves", "Given a space", "Tuned unchanged", "Exported")
    for step, total in zip(STEPS[: len(heads)], totals, strict=False):
        print(f"{total}: {passes[step]} of {len(options.cases)}")


if __name__ == "__main__":
    main()
