import argparse
import random
import tempfile
from collections import Counter
from pathlib import Path

import benchmarks.kill
from benchmarks.kill.faults import OF_BOTH
from benchmarks.kill.rounds import KINDS, Round
from benchmarks.kill.subjects import StockRay, Tuner

_FAULTS_A_SEARCH = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=benchmarks.kill.__doc__)
    parser.add_argument("--faults", "--kills", type=int, default=200)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer", action="store_true", help="run stock Ray Tune, through those faults that apply to it")
    options = parser.parse_args()
    draw = random.Random(options.seed)
    kinds = draw.choices(options.kinds, k=options.faults)
    counts: Counter[str] = Counter()
    for first in range(0, len(kinds), _FAULTS_A_SEARCH):
        own = [kind for kind in kinds[first : first + _FAULTS_A_SEARCH] if kind in OF_BOTH or not options.peer]
        while own:  # one that does not resume leaves the rest of its faults to a new search
            with tempfile.TemporaryDirectory() as folder:
                found = Round((StockRay if options.peer else Tuner)(Path(folder)), draw).run(own)
            counts.update(found)
            del own[: max(1, found["faults"])]
            print(dict(counts), flush=True)
    print(dict(Counter(kinds)))


if __name__ == "__main__":
    main()
