"""Make a trial of a Hugging Face `Trainer`, through `tuner.hf.ReportCallback` or through the hook."""
