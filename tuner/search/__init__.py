"""Decide what to run and when to stop it, with neither Ray, torch nor files."""
