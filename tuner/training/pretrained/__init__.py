"""This package loads Hugging Face models, shares their weights within a worker, and adds LoRA."""
