"""Break a search in many ways, resume it each time, and count what was lost, repeated or left running."""
