"""This package trains causal language models."""
