"""`report_to` mirrors the record in MLflow or W&B, from a process of its own for each."""
