"""Decisions only: what to try, when to stop, who won. No Ray and no torch."""
