"""Run a trial that is a program: build its arguments, start it, and read its reports."""
