"""Hearing a program that does not call `tuner.report`: which of the things that it prints or logs are epochs."""
