"""This package stores the checkpoints of trials, and decides which of them are kept."""
