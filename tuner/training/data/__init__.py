"""Data as people keep it, and caches of what is made from it. Nothing here imports torch."""
