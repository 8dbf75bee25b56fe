"""This package shows the record of a search in several ways. None of them decides anything."""
