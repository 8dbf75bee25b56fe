"""Where the checkpoints of trials are stored, and which of them are kept."""
