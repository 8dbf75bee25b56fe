"""The built-in trainer. Its configs, schedules and data readers load without torch, so checks are quick."""
