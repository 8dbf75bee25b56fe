"""`python run_search.py space.yaml` is `tuner run space.yaml`."""

import sys

from tuner.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
