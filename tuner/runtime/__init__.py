"""Execution only: the driver, its workers, and what they say to each other."""
