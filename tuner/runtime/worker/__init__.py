"""A worker is a Ray actor that runs one trial after another."""
