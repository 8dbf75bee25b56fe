"""Say what happened in a past run, for `tuner inspect`."""
