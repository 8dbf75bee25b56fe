"""Tune twenty scripts in the style of public ones, unchanged: `tuner init --from`, a short search, and an export."""
