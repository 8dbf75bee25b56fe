"""Confirmation trains the best configs again on fresh seeds, and tests whether they beat the baseline."""
