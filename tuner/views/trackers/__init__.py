"""Mirror the record in the trackers of `report_to`, each from a process of its own."""
