"""Make the answer of a search from its record."""
