"""One module for each outside trainer, which defines its `ADAPTER`."""
