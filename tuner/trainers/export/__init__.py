"""Give the best config in another trainer's terms, for `tuner export`."""
