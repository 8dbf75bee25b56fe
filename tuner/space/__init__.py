"""Reads, checks and edits space files."""
