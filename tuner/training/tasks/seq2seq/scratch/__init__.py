"""A transformer that is trained from scratch, with units that are learnt from the text."""
