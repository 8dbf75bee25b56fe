"""Parallel text: a transformer from scratch, or a pretrained encoder-decoder."""
