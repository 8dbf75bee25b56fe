"""Train causal language models."""
