"""A Ray actor that runs one trial after another."""
