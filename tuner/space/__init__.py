"""Read, check and edit space files."""
