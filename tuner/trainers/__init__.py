"""Work with outside trainers, each of which has one module in `adapters/` and one line in `registry.py`."""
