"""Diagnose a past run, for `tuner inspect`."""
