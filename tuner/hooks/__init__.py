"""The hooks, which run inside a trial's program and make a whole trial of one that knows nothing of tuner.

The program may have an environment of its own, without tuner. So these modules use the standard library alone, suit
Python 3.9, and import relatively: `startup/sitecustomize.py` loads them as `_tuner.hooks`.
"""
