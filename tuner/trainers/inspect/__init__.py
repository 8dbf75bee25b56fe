"""`tuner inspect`: what happened in a past run, and a space file to search around it."""
