"""Make a trial of a Lightning `Trainer`, through `tuner.lightning.ReportCallback` or through the hook."""
