"""Store the checkpoints of trials, and decide which of them are kept."""
