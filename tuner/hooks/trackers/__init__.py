"""Look after the runs that a trial itself makes in W&B or MLflow.

Each is named after its trial and grouped by the search, and is closed with its data when the trial is stopped.
No trial writes into a run that is not its own. A pilot or a check makes no run at all.
"""
