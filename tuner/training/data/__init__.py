"""Read data in the formats that people keep it in, and cache what is made from it.

Nothing here imports torch.
"""
