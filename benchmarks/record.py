"""Record a table of learning curves: every config of a finite space, trained in full by the built-in trainer.

python -m benchmarks.record SPACE TABLE [--set KEY=VALUE]...     The same command again goes on where it stopped.
"""

import argparse
import contextlib
import json
from pathlib import Path

from tuner.space.document import parse_overrides
from tuner.space.load import load_space
from tuner.training import tasks
from tuner.training.trainer import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    space = load_space(args.space, parse_overrides(args.set))
    spec = space.spec
    done = [json.loads(line)["config"] for line in args.table.read_text().splitlines()] if args.table.exists() else []
    with args.table.open("a", buffering=1) as table, contextlib.chdir(space.folder):
        for params in spec.conditions.grid():
            if params in done:
                continue
            trainer = Trainer(tasks.parse(spec.trial_config(params)))
            trainer.fit()
            names = dict.fromkeys([spec.metric, "perplexity", "learning_rate"])
            curves = {name: [float(f"{report[name]:.5g}") for report in trainer.reports] for name in names}
            print(json.dumps({"config": params, **curves}), file=table)
            print(params, min(curves[spec.metric]), flush=True)


if __name__ == "__main__":
    main()
