"""Whether a trial goes on."""
