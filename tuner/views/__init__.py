"""Views of a search's record. None of them decides anything."""
