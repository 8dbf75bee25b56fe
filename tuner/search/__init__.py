"""This package decides what to try, when to stop and who won. It uses neither Ray nor torch."""
