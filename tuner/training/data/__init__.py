"""This package reads data in the formats that people keep it in, and caches what is made from it.

Nothing here imports torch.
"""
