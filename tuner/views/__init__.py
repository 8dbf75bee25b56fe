"""Ways to look at a record. None of them decides anything."""
