"""Every Python that a test starts runs this first.

Most of the suite's time goes into importing Ray, torch and transformers in new processes.
A third of that is the garbage collector, which walks the modules again and again, and once more at the exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
