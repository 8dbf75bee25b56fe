"""Record a search as typed events, rebuild its trials from them, and manage its run folder."""
