"""Train a transformer from scratch, with a vocabulary that is learnt from the text."""
