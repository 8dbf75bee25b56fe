"""Tune twenty scripts in the style of public ones, unchanged: `tuner init --from`, two trials, and `tuner export`."""
