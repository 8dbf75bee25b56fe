"""This package records a search as typed events, rebuilds its trials from them, and manages its run folder."""
