"""Execution only: Ray, its workers, and the processes of trials."""
