"""Requests to a search from outside its driver: how they travel, which are granted, and what they then do."""
