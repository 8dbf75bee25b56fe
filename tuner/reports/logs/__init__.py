"""Find the epochs in what a program prints or logs, for programs that do not call `tuner.report`."""
