"""This package implements `tuner export`, which gives the best config in another trainer's terms."""
