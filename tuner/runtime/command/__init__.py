"""This package runs a trial that is a program: it builds the arguments, starts it, and reads its reports."""
