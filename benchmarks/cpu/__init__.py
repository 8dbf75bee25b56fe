"""The CPU time of a whole search, against that of the trainings which it bills."""
