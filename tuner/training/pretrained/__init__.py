"""Load Hugging Face models, share their weights within a worker, and add LoRA."""
