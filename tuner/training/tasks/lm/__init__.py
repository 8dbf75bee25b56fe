"""Trains causal language models."""
