"""Hugging Face models: their files, their weights in a worker, and LoRA."""
