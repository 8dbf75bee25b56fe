"""This package reads, checks and edits space files."""
