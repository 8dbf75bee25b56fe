"""This package implements `tuner inspect`,
which says what happened in a past run and writes a space file to search around it.
"""
