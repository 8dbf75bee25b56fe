"""A transformer on parallel text."""
