"""A trial that is a program of its own: its arguments, its process, and the reports in its output."""
