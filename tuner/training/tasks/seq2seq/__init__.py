"""Train a transformer from scratch, or a pretrained encoder-decoder, on parallel text."""
